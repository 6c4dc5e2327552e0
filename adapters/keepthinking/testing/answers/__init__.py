"""What the fake answers. `engine.py` chooses the reply or fault, and `exchange.py` builds the response."""
