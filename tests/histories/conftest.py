"""Histories that an application can store and the API would refuse or misread, through both adapters."""

from tests.behaviour.conftest import api, chat, kind, mode, start  # noqa: F401
