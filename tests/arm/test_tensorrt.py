"""NVIDIA's own aarch64 libraries, as far as they go with no GPU."""

import json
import shutil
from pathlib import Path

import pytest

from edgebio.bundle.folder import Bundle
from edgebio.engine.cache import list_engines
from edgebio.plugin.fields import CREATOR
from tests.board.board import need_headers
from tests.plugin.test_plugin import FIELDS


def build(arm, root, precision):
    report = arm.edgebio("build-engine", root, "--precision", precision)
    assert (report["precision"], report["verified"]) == (precision, False)
    assert Path(report["engine"]).stat().st_size > 10_000
    bundle = Bundle.open(root)
    [engine] = (each for each in list_engines(bundle) if each.precision == precision)
    assert engine.parts.keys() == bundle.manifest.networks.keys()


@pytest.mark.parametrize("model", ["sface", "cs-vit"])
def test_the_builder_makes_fp16_and_int8_engines(arm, real, model, tmp_path):
    root = shutil.copytree(real / model, tmp_path / model, ignore=shutil.ignore_patterns("engines"))
    for precision in ("fp16", "int8"):
        build(arm, root, precision)


def test_the_builder_takes_a_released_bundle(arm, released):
    build(arm, released / "periocular-bundle", "int8")


def test_the_registry_loads_the_plugin_and_makes_one(arm, tmp_path):
    need_headers()
    library = tmp_path / "plugin.so"
    arm.edgebio("build-plugin", "--out", library, CXX="aarch64-linux-gnu-g++")
    assert arm.script("register.py", library, json.dumps(FIELDS)) == list(CREATOR)
