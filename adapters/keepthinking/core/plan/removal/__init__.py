"""Keeps from Claude what the application has taken away. Start at `review.py`."""
