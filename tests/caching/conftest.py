import pytest

from keepthinking.testing import FakeClaude
from tests.benchmarks import in_langchain, in_llamaindex
from tests.benchmarks.traffic.world import World
from tests.chats import CHATS


@pytest.fixture(params=[in_langchain, in_llamaindex], ids=lambda module: module.NAME)
def framework(request):
    return request.param


@pytest.fixture
def world(framework):
    with World(framework, seed=1) as world:
        yield world


@pytest.fixture(params=CHATS, ids=lambda chat: chat.name)
def kind(request):
    return request.param


@pytest.fixture
def api():
    return FakeClaude()
