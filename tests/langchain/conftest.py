import pytest

from keepthinking.testing import FakeClaude


@pytest.fixture
def api():
    return FakeClaude()


@pytest.fixture
def served_api():
    with FakeClaude() as api:
        yield api


@pytest.fixture(params=["invoke", "messages", "v3"])
def mode(request):
    """How a graph is run. LangGraph streams the model in the last two, and stores v1 blocks in the last."""
    return request.param
