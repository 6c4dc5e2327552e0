"""Stands in for boto3's Bedrock client, and passes each Converse call on to the fake in Claude's own format.

With it the real `ChatBedrockConverse` can hold a thread. The translation is presumed: it goes field by field.
"""

import json
from types import SimpleNamespace


class ConverseApi:
    meta = SimpleNamespace(region_name="eu-west-1", events=SimpleNamespace(register=lambda *_: None))

    def __init__(self, api):
        self._client = api.client()

    def converse(self, modelId, messages, system, toolConfig, **_):
        specs = [tool["toolSpec"] for tool in toolConfig["tools"]]
        reply = self._client.messages.with_raw_response.create(
            model=modelId,
            max_tokens=1024,
            system=list(map(_to_claude, system)),
            tools=[
                {"name": spec["name"], "description": spec["description"], "input_schema": spec["inputSchema"]["json"]}
                for spec in specs
            ],
            messages=[{"role": m["role"], "content": list(map(_to_claude, m["content"]))} for m in messages],
        ).json()
        return {
            "output": {"message": {"role": "assistant", "content": list(map(_from_claude, reply["content"]))}},
            "stopReason": reply["stop_reason"],
            "usage": {"inputTokens": 1, "outputTokens": 1, "totalTokens": 2},
        }

    def converse_stream(self, **request):
        return {"stream": _events(self.converse(**request))}


def _to_claude(block):
    [(kind, value)] = block.items()
    if kind == "toolUse":
        return {"type": "tool_use", "id": value["toolUseId"], "name": value["name"], "input": value["input"]}
    if kind == "toolResult":
        content, failed = list(map(_to_claude, value["content"])), value["status"] == "error"
        return {"type": "tool_result", "tool_use_id": value["toolUseId"], "content": content, "is_error": failed}
    if kind == "text":
        return {"type": "text", "text": value}
    if thought := value.get("reasoningText"):
        return {"type": "thinking", "thinking": thought["text"], "signature": thought["signature"]}
    return {"type": "redacted_thinking", "data": value["redactedContent"].decode()}


def _from_claude(block):
    if block["type"] == "tool_use":
        return {"toolUse": {"toolUseId": block["id"], "name": block["name"], "input": block["input"]}}
    if block["type"] == "thinking":
        return {"reasoningContent": {"reasoningText": {"text": block["thinking"], "signature": block["signature"]}}}
    if block["type"] == "redacted_thinking":
        return {"reasoningContent": {"redactedContent": block["data"].encode()}}
    return {"text": block["text"]}


def _events(response):
    yield {"messageStart": {"role": "assistant"}}
    for index, block in enumerate(response["output"]["message"]["content"]):
        at, deltas = {"contentBlockIndex": index}, [block]
        if called := block.get("toolUse"):
            yield {"contentBlockStart": at | {"start": {"toolUse": {k: called[k] for k in ("toolUseId", "name")}}}}
            deltas = [{"toolUse": {"input": json.dumps(called["input"])}}]
        elif thought := block.get("reasoningContent", {}).get("reasoningText"):
            deltas = [{"reasoningContent": {key: value}} for key, value in thought.items() if value]
        yield from ({"contentBlockDelta": at | {"delta": delta}} for delta in deltas)
        yield {"contentBlockStop": at}
    yield {"messageStop": {"stopReason": response["stopReason"]}}
    yield {"metadata": {"usage": response["usage"]}}
