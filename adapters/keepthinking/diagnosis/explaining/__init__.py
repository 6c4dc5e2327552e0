"""Step 4: find what changed before a block that failed, and put it into words."""
