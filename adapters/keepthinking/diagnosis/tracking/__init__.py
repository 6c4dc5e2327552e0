"""Step 2: remember which request made each thinking block, and what came before the block then."""
