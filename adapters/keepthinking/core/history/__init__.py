"""Step 1, what has happened: the messages, the records that still hold, and the thinking that is valid."""
