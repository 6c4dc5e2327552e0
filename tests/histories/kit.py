"""Messages with any content, in either framework."""

import base64
import struct

from langchain_core import messages as lc
from llama_index.core.base.llms import types as li

from keepthinking.testing import text


def png(width=8, height=8, padding=0):
    return b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + struct.pack(">II", width, height) + bytes(9 + padding)


def file(data, media_type):
    source = {"type": "base64", "media_type": media_type, "data": base64.b64encode(data).decode()}
    return {"type": "document" if media_type == "application/pdf" else "image", "source": source}


def image(*size, **more):
    return file(png(*size, **more), "image/png")


def found(words):
    """A search result with citations on."""
    fields = {"source": "kb", "title": "Found", "citations": {"enabled": True}}
    return {"type": "search_result", "content": [text(words)], **fields}


def _for_llama_index(block):
    if block["type"] == "text":
        return li.TextBlock(text=block["text"])
    if block["type"] == "search_result":
        return li.CitableBlock(title="Found", source="kb", content=[li.TextBlock(text=block["content"][0]["text"])])
    data, media_type = block["source"]["data"].encode(), block["source"]["media_type"]
    if block["type"] == "image":
        return li.ImageBlock(image=data, image_mimetype=media_type)
    return li.DocumentBlock(data=data, document_mimetype=media_type)


def said(chat, role, *blocks):
    if chat.name == "langchain":
        return (lc.HumanMessage if role == "user" else lc.AIMessage)(list(blocks))
    return li.ChatMessage(role=role, blocks=list(map(_for_llama_index, blocks)))


def replied(chat, *blocks):
    """An assistant message with blocks of any type, which LlamaIndex holds beside those that it can show."""
    if chat.name == "langchain":
        return lc.AIMessage([*blocks, text("So.")])
    held = {"keepthinking_content": {"blocks": [[0, block] for block in blocks]}}
    return li.ChatMessage(
        role="assistant", blocks=[li.ThinkingBlock(additional_information=held), li.TextBlock(text="So.")]
    )


def calling(chat, call_id, name, arguments):
    if chat.name == "langchain":
        return lc.AIMessage("", tool_calls=[{"id": call_id, "name": name, "args": arguments}])
    block = li.ToolCallBlock(tool_call_id=call_id, tool_name=name, tool_kwargs=arguments)
    return li.ChatMessage(role="assistant", blocks=[block])


def returned(chat, call_id, *blocks, status=None):
    if chat.name == "llama_index":
        extra = {"tool_call_id": call_id, **({"tool_result_status": status} if status else {})}
        return li.ChatMessage(role="tool", blocks=list(map(_for_llama_index, blocks)), additional_kwargs=extra)
    whole = [{"type": "tool_result", "tool_use_id": call_id, "content": list(blocks), "status": status}]
    return lc.ToolMessage(whole if status else list(blocks), tool_call_id=call_id)


def on_wire(seen, kind):
    contents = [message["content"] for message in seen.body["messages"] if isinstance(message["content"], list)]
    return [block for content in contents for block in content if block["type"] == kind]


def assert_goes_on(chat, kept):
    """`kept` blocks are replayed now and one more next time, with no failed request, and the history stays as it is."""
    before, failed, api = chat.dump(), len(chat.api.failed), chat.api
    chat.ask()
    first = api.last
    chat.reconfigure()
    report = chat.ask()
    assert (first.thinking_kept, api.last.thinking_kept, len(api.failed)) == (kept, kept + 1, failed)
    assert report.notices == ()
    assert repr(chat.dump()[: len(before)]) == repr(before)
