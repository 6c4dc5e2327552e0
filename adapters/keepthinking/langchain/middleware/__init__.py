"""Middleware for `create_agent`."""
