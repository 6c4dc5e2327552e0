"""No test leaves anything open. None leaves this machine or sees a real key, unless it is marked `live`."""

import ipaddress
import os
import sys

import pytest

from keepthinking.sending import endpoints, secrets
from tests.leftovers import closing_leftovers

_network = {"open": False}


def _is_loopback(host):
    if host in (None, "", "localhost", b"localhost"):
        return True
    try:
        return ipaddress.ip_address(host.decode() if isinstance(host, bytes) else host).is_loopback
    except ValueError:
        return False


def _refuse_other_hosts(event, args):
    if event in ("socket.connect", "socket.sendto") and isinstance(args[1], tuple):
        host = args[1][0]
    elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = args[0]
    else:
        return
    if not _network["open"] and not _is_loopback(host):
        raise RuntimeError(f"Tests may only use loopback, not {host!r}.")


sys.addaudithook(_refuse_other_hosts)


@pytest.fixture(autouse=True)
def _offline(request, monkeypatch):
    live = request.node.get_closest_marker("live") is not None
    monkeypatch.setitem(_network, "open", live)
    endpoints.clear()  # ports are reused
    secrets._process_secret.cache_clear()  # it warns once
    if not live:
        for name in list(os.environ):
            if name.startswith(("ANTHROPIC_", "KEEPTHINKING_SECRET", "LANGSMITH_", "LANGCHAIN_")):
                monkeypatch.delenv(name)


@pytest.fixture(autouse=True)
def _nothing_left_open():
    with closing_leftovers():
        yield
