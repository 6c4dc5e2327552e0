"""Step 2, what to send: the difference between what Claude has been told and what the application means now."""
