"""The demo, and then every `sh` and `python` block of the manual in a folder beside it."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
FIRST_DOOR = ROOT / "docs/first-door.md"
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page):
    return re.findall(r"^```(sh|python)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


@pytest.fixture(scope="module")
def demo(made_once, cli):
    """`EDGEBIO_TEST_DEMO` names one that is already made, with its `--json` output beside it."""
    if made := os.environ.get("EDGEBIO_TEST_DEMO"):
        return Path(made)

    def make(folder):
        offline = {name: value for name, value in os.environ.items() if name != "EDGEBIO_DETECTOR"}
        done = cli("demo", "--out", folder, "--json", env=offline)
        assert done.returncode == 0, done.stderr
        folder.with_suffix(".json").write_text(done.stdout)

    return made_once("demo", make)


def test_the_demo_ends_with_a_door_that_turns_strangers_away(demo, cli, tmp_path):
    result = json.loads(demo.with_suffix(".json").read_text())
    assert result["synthetic"]
    assert result["evaluation"]["eer"] < 0.02
    assert [gate["passed"] for gate in result["gates"].values()] == [True, True]
    bundle, data, gallery = demo / "bundle", demo / "data", ["--gallery", tmp_path / "g.db"]
    assert cli("enroll", bundle, "Ada", data / "person-01/1.png", *gallery).returncode == 0
    for file, status in (("person-01/2.png", 0), ("person-01/clip", 0), ("person-02/2.png", 1)):
        assert cli("verify", bundle, "Ada", data / file, *gallery).returncode == status


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if blocks(page) and page != FIRST_DOOR],
    ids=lambda page: page.name,
)
def test_commands_run(page, demo, tmp_path):
    shutil.copytree(demo, tmp_path / "demo")
    for folder in ("calibration", "engines"):
        (tmp_path / folder).mkdir()
        for recipe in (ROOT / folder).glob("*.toml"):
            shutil.copy(recipe, tmp_path / folder)
    environment = {**os.environ, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    for language, code in blocks(page):
        runner = ["bash", "-euo", "pipefail"] if language == "sh" else [sys.executable]
        done = subprocess.run(
            [*runner, "-c", code], cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, f"{code}\n{done.stdout}\n{done.stderr}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
