"""Every test here runs through both adapters."""

from functools import partial

import pytest

from keepthinking.testing import FakeClaude
from tests.chats import CHATS, MODES


@pytest.fixture
def api():
    return FakeClaude()


@pytest.fixture(params=CHATS, ids=lambda chat: chat.name)
def kind(request):
    return request.param


@pytest.fixture(params=MODES)
def mode(request):
    return request.param


@pytest.fixture
def start(kind, api):
    return partial(kind, api)


@pytest.fixture
def chat(start):
    return start()
