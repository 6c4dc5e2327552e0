"""Both frameworks, and the conditions that every group runs under."""

import warnings
from contextlib import contextmanager

from keepthinking import ThinkingLostWarning

from . import in_langchain, in_llamaindex
from .timing import event_loop

FRAMEWORKS = (in_langchain, in_llamaindex)


@contextmanager
def conditions():
    """Lost thinking would make a call cheaper, so it stops the run."""
    with event_loop(), warnings.catch_warnings():
        warnings.simplefilter("error", ThinkingLostWarning)
        yield
