"""Makes the frozen objects of which each message has one."""

from typing import Any, TypeVar

T = TypeVar("T")


def made(cls: type[T], fields: dict[str, Any]) -> T:
    """A frozen dataclass's `__init__` sets every field, slowly. Here those that are left out stay the class's own."""
    instance = object.__new__(cls)
    object.__setattr__(instance, "__dict__", fields)
    return instance
