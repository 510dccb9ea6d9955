"""An install on an emulated Arm CPU, which `.ci/arm` makes, beside this one."""

import json
import os
import subprocess
import sys
import tarfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

from tests.access.fixtures import run_folder  # noqa: F401


class Install(NamedTuple):
    """The commands of one install, run outside the checkout."""

    commands: Path
    folder: Path
    environment: dict

    def run(self, command, *arguments, status=0, **variables):
        done = subprocess.run(
            [self.commands / command, *map(str, arguments)],
            cwd=self.folder,
            env=self.environment | variables,
            capture_output=True,
            text=True,
        )
        assert done.returncode == status, done.stdout + done.stderr
        return json.loads(done.stdout)

    def edgebio(self, *arguments, **options):
        return self.run("edgebio", *arguments, "--json", **options)

    def script(self, name, *arguments):
        """What a script in `programs` prints."""
        return self.run("python", Path(__file__).with_name("programs") / name, *arguments)

    def embed(self, bundle, crops, *precisions):
        """For each precision, the one that served and the embeddings."""
        np.save(file := self.folder / "crops.npy", crops)
        return [(p, np.array(e)) for p, e in self.script("embed.py", bundle, file, *precisions)]


def _named(variable):
    if not os.environ.get(variable):
        pytest.skip(f"{variable} is not set: see .ci/arm")
    return Path(os.environ[variable])


@pytest.fixture
def arm(tmp_path):
    # With the checkout on its path, it would test that and not the wheel.
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    return Install(_named("EDGEBIO_TEST_ARM"), tmp_path, environment)


@pytest.fixture
def x86(tmp_path):
    return Install(Path(sys.executable).parent, tmp_path, dict(os.environ))


@pytest.fixture
def real(shared_data):
    """The folder of `sface` and `cs-vit`, each with a threshold and gated INT8 from real faces."""
    return _named("EDGEBIO_TEST_REAL")


@pytest.fixture
def released(tmp_path):
    """What release 0.2.0 stored."""
    with tarfile.open(Path(__file__).parents[1] / "released/f008021.tar.xz") as archive:
        archive.extractall(tmp_path / "released", filter="tar")
    return tmp_path / "released"
