"""The slow tests on real faces. `.ci/real` makes their bundles once, for the Arm stage too."""

import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def real_bundles(shared_data, made_once):
    """The folder that holds `sface` and `cs-vit`, each with a threshold and gated INT8."""
    if made := os.environ.get("EDGEBIO_TEST_REAL"):
        return Path(made)
    command = [sys.executable, "-m", "tests.real.bundles"]
    return made_once("real", lambda out: subprocess.run([*command, out], check=True))
