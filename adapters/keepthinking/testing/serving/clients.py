"""The SDK client of each platform, with dummy credentials so that it looks for no real ones."""

from typing import Any

API_KEY = "sk-ant-fake-0123456789abcdefghijklmnopqrstuvwxyz-not-a-real-key"

_AWS = {"api_key": API_KEY, "aws_region": "us-east-1"}
_CLIENTS: dict[str, tuple[str, dict[str, Any]]] = {
    "api": ("Anthropic", {"api_key": API_KEY}),
    "aws": ("AnthropicAWS", {**_AWS, "workspace_id": "wrkspc_fake"}),
    "foundry": ("AnthropicFoundry", {"api_key": API_KEY}),
    "vertex": ("AnthropicVertex", {"access_token": API_KEY, "project_id": "fake", "region": "global"}),
    "vertex-anthropic": (
        "AnthropicGoogleCloud",
        {"token_provider": lambda: API_KEY, "project": "fake", "workspace_id": "wrkspc_fake"},
    ),
    "bedrock-mantle": ("AnthropicBedrockMantle", _AWS),
    "bedrock": ("AnthropicBedrock", _AWS),
}


def build_client(platform: str, *, asynchronous: bool, **options: Any) -> Any:
    import anthropic  # Slow to import, and a fake that serves another process never needs it.

    name, credentials = _CLIENTS[platform]
    return getattr(anthropic, f"Async{name}" if asynchronous else name)(**{**credentials, **options})
