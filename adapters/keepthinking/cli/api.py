"""What the commands that call the API have in common."""

from collections.abc import Iterator
from contextlib import contextmanager

import anthropic

from ..core.api.errors import message_in
from ..diagnosis.words import inert
from . import CommandError


def live_client() -> anthropic.Anthropic:
    """A client with the SDK's own choice of credentials and base URL."""
    client = anthropic.Anthropic()
    if not (client.api_key or client.auth_token or client.credentials):
        raise CommandError("no API key was found. Set ANTHROPIC_API_KEY.")
    return client


def message_of(error: anthropic.APIError) -> str:
    return inert(message_in(error))


@contextmanager
def api_errors() -> Iterator[None]:
    try:
        yield
    except anthropic.APIStatusError as error:
        raise CommandError(f"the API answered {error.status_code}: {message_of(error)}") from None
    except anthropic.AnthropicError as error:
        raise CommandError(f"the API couldn't be called: {inert(str(error))}") from None
