"""How the fake is reached: `server.py` over a socket and `transport.py` in process, both through `routes.py`."""
