"""Step 1: read a log, and reduce each request to what the API compares."""
