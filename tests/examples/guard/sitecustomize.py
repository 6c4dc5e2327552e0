"""Keeps a notebook's kernel, and the Python processes that inherit its environment, on loopback."""

import sys


def _refuse_other_hosts(event, args):
    if event in ("socket.connect", "socket.sendto") and isinstance(args[1], tuple):
        host = args[1][0]
    elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = args[0]
    else:
        return
    if (host.decode() if isinstance(host, bytes) else host) not in ("127.0.0.1", "::1", "localhost"):
        raise RuntimeError(f"Notebooks under test may only use loopback, not {host!r}.")


sys.addaudithook(_refuse_other_hosts)
