import pytest

from keepthinking.testing import FakeClaude
from tests.llama_index.kit import claude


@pytest.fixture
def api():
    return FakeClaude()


@pytest.fixture
def llm(api):
    return claude(api)


@pytest.fixture(params=[True, False], ids=["streamed", "unstreamed"])
def streaming(request):
    return request.param
