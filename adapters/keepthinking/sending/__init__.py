"""All I/O, and all that a process remembers between calls."""
