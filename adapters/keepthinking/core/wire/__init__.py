"""Step 4, the request and its reply."""
