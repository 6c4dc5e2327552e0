"""The rules, with no framework, I/O, clock or global state. Start reading at `call.py`."""
