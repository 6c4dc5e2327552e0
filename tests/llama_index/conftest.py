import pytest

from keepthinking.testing import FakeClaude
from tests.llama_index.kit import claude


def pytest_itemcollected(item):
    """A loss fails a test in this folder, unless the test expects it."""
    item.add_marker(pytest.mark.filterwarnings("error::keepthinking.ThinkingLostWarning"), append=False)


@pytest.fixture
def api():
    return FakeClaude()


@pytest.fixture
def llm(api):
    return claude(api)


@pytest.fixture(params=[True, False], ids=["streamed", "unstreamed"])
def streaming(request):
    return request.param
