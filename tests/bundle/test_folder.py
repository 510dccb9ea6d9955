import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from edgebio import CheckError, InputError, Pipeline
from edgebio.bundle.folder import Bundle
from edgebio.bundle.manifest import MODEL
from edgebio.bundle.selftest import load_cases, self_test


@pytest.fixture
def root(cs_vit_bundle, tmp_path):
    return shutil.copytree(cs_vit_bundle, tmp_path / "my bundle")


def change_manifest(root, change):
    stored = json.loads((root / "manifest.json").read_text())
    change(stored)
    (root / "manifest.json").write_text(json.dumps(stored))


@pytest.mark.parametrize(
    "fault",
    [
        lambda root: (root / "model.onnx").unlink(),
        lambda root: (root / "model.onnx").write_bytes(b"other"),
        lambda root: (root / "reference/model.npz").write_bytes(b""),
        lambda root: (root / "manifest.json").write_text('{"format": 1, '),
        lambda root: (root / "manifest.json").write_bytes(b'{"\xff": 1}'),
        lambda root: (root / "manifest.json").write_text("[]"),
        lambda root: (root / "manifest.json").unlink(),
        lambda root: change_manifest(root, lambda m: m["networks"]["model"].update(threads=2)),
    ],
)
def test_damage_is_explained_with_the_command_that_mends_it(root, fault):
    fault(root)
    with pytest.raises(InputError, match=r"edgebio export SOURCE --out '.*my bundle'"):
        Pipeline.load(root, device="cpu")


def test_reformatting_the_manifest_is_no_damage(root):
    before = Bundle.open(root).manifest
    change_manifest(root, lambda stored: None)
    assert Bundle.open(root).manifest == before


def test_a_newer_format_asks_for_an_upgrade(root):
    change_manifest(root, lambda stored: stored.update(format=99))
    with pytest.raises(InputError, match=r"format 99.*Upgrade"):
        Bundle.open(root)


@pytest.mark.parametrize("file", ["../outside", "{parent}/outside", "graphs/link"])
def test_nothing_outside_the_bundle_is_read_or_removed(root, file):
    (root.parent / "outside").write_text("mine")
    (root / "graphs/link").symlink_to(root.parent / "outside")
    bundle, file = Bundle.open(root), file.format(parent=root.parent)
    with bundle.edit() as draft:
        draft.update(files={**draft.manifest.files, file: ""})
    with pytest.raises(InputError, match="outside the bundle"):
        bundle.path(file)
    with pytest.raises(InputError, match="outside the bundle"), bundle.edit() as draft:
        draft.update(files={name: h for name, h in draft.manifest.files.items() if name != file})
    assert (root.parent / "outside").read_text() == "mine"


def test_a_failed_edit_changes_nothing(root):
    bundle, before = Bundle.open(root), sorted(root.rglob("*"))
    with pytest.raises(KeyboardInterrupt), bundle.edit() as draft:
        draft.put_graph(MODEL, "fp16", "portable", b"half-made", 1.0)
        raise KeyboardInterrupt
    assert sorted(root.rglob("*")) == before
    assert Pipeline.load(root, device="cpu", precision="fp16").backend.precision == "fp16"


def test_edits_at_once_lose_nothing(root):
    def note(text):
        with Bundle.open(root).edit() as draft:
            draft.update(notes=(*draft.manifest.notes, text))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(note, "abcdefgh"))
    assert sorted(Bundle.open(root).manifest.notes) == list("abcdefgh")


def test_self_test_refuses_wrong_and_indiscriminate_backends(root):
    bundle = Bundle.open(root)
    first = load_cases(bundle, MODEL)[0][1]["embedding"]
    for output, tolerance, cause in (
        (first, 0.05, "off by"),
        (first * np.nan, 9, "off by"),
        (first, 9, "off by .* 0.5 is allowed.*edgebio calibrate"),
    ):
        with pytest.raises(CheckError, match=cause):
            self_test(bundle, MODEL, lambda _, output=output: {"embedding": output}, tolerance)
