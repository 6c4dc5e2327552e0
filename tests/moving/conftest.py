"""An application moves over: by one line, or from a cloud's own chat model. No test sees real cloud credentials."""

import os
from contextlib import ExitStack

import pytest

import keepthinking.langchain


@pytest.fixture
def install():
    with ExitStack() as stack:
        yield lambda **options: stack.enter_context(keepthinking.langchain.install(**options))


@pytest.fixture(autouse=True)
def _no_cloud_account(monkeypatch):
    for name in list(os.environ):
        if name.startswith(("AWS_", "GOOGLE_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
