"""The `fake_claude` fixture.

pytest loads this module in every run, so it imports the fake only when a test uses it, and needs nothing newer than
pytest 6.2: no `pytest.StashKey`, no `hookimpl(wrapper=True)`, and no annotation that is evaluated.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from .testing import FakeClaude

_fakes: dict[pytest.Item, FakeClaude] = {}


@pytest.fixture
def fake_claude(request: pytest.FixtureRequest, monkeypatch: pytest.MonkeyPatch) -> Iterator[FakeClaude]:
    """A running FakeClaude that gets every call to Claude. End the test with `fake_claude.assert_thinking_kept()`."""
    from .testing import FakeClaude
    from .testing.redirect import environment, intercepting

    # Not `installed`: if the test patches the same variables, only one `monkeypatch` can undo both in the right order.
    with FakeClaude() as fake, intercepting(fake):
        for name, value in environment(fake).items():
            if value is None:
                monkeypatch.delenv(name, raising=False)
            else:
                monkeypatch.setenv(name, value)
        _fakes[request.node] = fake
        yield fake
        del _fakes[request.node]


@pytest.hookimpl(tryfirst=True)  # before pytest formats the error
def pytest_runtest_makereport(item: pytest.Item, call: pytest.CallInfo[None]) -> None:
    """A 400 usually ends a test before its assertion, so the diagnosis goes on whatever error it ends in."""
    fake, error = _fakes.get(item), call.excinfo and call.excinfo.value
    if call.when == "call" and isinstance(error, Exception) and fake and fake.failed:
        from .testing.assertion import losses

        if (found := losses(fake.requests)) and found not in str(error):
            error.add_note(f"\n{found}")
