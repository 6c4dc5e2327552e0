import pytest

from keepthinking.testing import FakeClaude
from tests.behaviour.prompts.worker import Worker


@pytest.fixture(scope="module")
def worker():
    worker = Worker()
    with worker.process:
        yield worker


@pytest.fixture
def served():
    with FakeClaude() as api:
        yield api
