from tests.behaviour.conftest import api, kind, mode, start  # noqa: F401
from tests.deployments.conftest import postgres  # noqa: F401
