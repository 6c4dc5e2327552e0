"""The prompt cache: where a request's four markers go, and for how long. Start reading at `planner.py`."""
