"""The API's errors."""

from collections.abc import Set
from typing import Any

_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    504: "timeout_error",
    529: "overloaded_error",
}


class ApiError(Exception):
    """Ends a request with an error response."""

    def __init__(self, message: str, *, status: int = 400, code: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.status = status
        self.code = code

    def body(self) -> dict[str, Any]:
        kind = _TYPES.get(self.status, "api_error" if self.status >= 500 else "invalid_request_error")
        error: dict[str, Any] = {"type": kind, "message": self.message}
        if self.code:
            error["details"] = {"error_code": self.code}
        return {"type": "error", "error": error}


def extra_input(path: str) -> ApiError:
    return ApiError(f"{path}: Extra inputs are not permitted")


def expect_only(value: dict[str, Any], allowed: Set[str], path: str) -> None:
    if extra := value.keys() - allowed:
        raise extra_input(f"{path}.{min(extra)}")


def unknown_tag(
    path: str, tag: object, expected: str = "'document', 'image', 'text', 'thinking', 'tool_use'"
) -> ApiError:
    return ApiError(f"{path}: Input tag '{tag}' found using 'type' does not match any of the expected tags: {expected}")


def unexpected_betas(values: Set[str]) -> ApiError:
    quoted = ", ".join(f"`{value}`" for value in sorted(values))
    return ApiError(
        f"Unexpected value(s) {quoted} for the `anthropic-beta` header. "
        "Please consult our documentation at platform.claude.com/docs or try again without the header."
    )


def expect(value: object, kind: type, path: str) -> None:
    """Refuse a missing or mistyped field, in the words of the API's schema validator."""
    if not isinstance(value, kind):
        name = {str: "string", list: "list", dict: "dictionary", int: "integer"}[kind]
        raise ApiError(f"{path}: Field required" if value is None else f"{path}: Input should be a valid {name}")
