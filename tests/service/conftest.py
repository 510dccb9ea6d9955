from tests.access.fixtures import *  # noqa: F403
