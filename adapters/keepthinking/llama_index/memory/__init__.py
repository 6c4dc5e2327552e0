"""`CompactingMemory`, and how it keeps its rows."""

from .compacting import CompactingMemory

__all__ = ["CompactingMemory"]

CompactingMemory.__module__ = __name__  # the name under which saved contexts and pickles hold it
