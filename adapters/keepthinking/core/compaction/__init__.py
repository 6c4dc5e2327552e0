"""Step 3, summaries: made between planning and sending when a policy asks for one."""
