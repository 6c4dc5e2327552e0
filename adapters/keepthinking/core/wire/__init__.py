"""Steps 3 and 4, the request and its reply."""
