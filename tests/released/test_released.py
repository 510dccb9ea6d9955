"""What each release stored opens whole. `make.py` wrote the archives, at that release."""

import json
import tarfile
from pathlib import Path

import msgspec
import numpy as np
import pytest

from edgebio import Card, Door, MissingError, Pipeline
from edgebio.bundle.folder import Bundle
from edgebio.bundle.manifest import MODEL, model_id
from edgebio.diagnostics.inspect import inspect_bundle
from edgebio.export.model import export
from edgebio.kernels import face, preprocess, store, view
from edgebio.kernels.launch import DOMAIN, node_launch
from edgebio.models.run import Run
from edgebio.vision.face_input import PERIOCULAR, FaceInput, Region
from edgebio.vision.synthetic import render
from tests.board.board import open_board

MODELS = ["cs-vit", "periocular"]
ARCHIVES = sorted(Path(__file__).parent.glob("*.tar.xz"))
FORMAT_1 = Path(__file__).with_name("688b6e9.tar.xz")


@pytest.fixture(params=ARCHIVES, ids=lambda path: path.name)
def stored(request, tmp_path):
    with tarfile.open(request.param) as archive:
        archive.extractall(tmp_path / "stored", filter="tar")
    return tmp_path / "stored"


@pytest.fixture
def expected(stored):
    return json.loads((stored / "expected.json").read_text())


@pytest.mark.parametrize("model", MODELS)
def test_a_bundle_opens_whole_before_and_after_it_is_changed(stored, expected, model):
    root, then = stored / f"{model}-bundle", expected[model]
    for _ in range(2):
        now = json.loads(msgspec.json.encode(inspect_bundle(root)))
        for key in ("kind", "model_id", "synthetic", "thresholds", "inputs", "outputs"):
            assert now[key] == then["inspect"][key]
        for precision, gate in then["inspect"]["gates"].items():
            assert gate.items() <= now["gates"][precision].items()
        assert [g["file"] for g in now["graphs"]] == [g["file"] for g in then["inspect"]["graphs"]]
        for precision, least in (("fp32", 0.99999), ("fp16", 0.999), ("int8", 0.98)):
            with Pipeline.load(root, device="cpu", precision=precision) as pipeline:
                embedding = pipeline.embed(*render(1, 0))
                assert embedding @ then["embedding"] > least
                clip = np.tile(embedding, (6, 1))
                assert pipeline.matcher.search(clip[:2], clip, video=True).scores[0] > 0.9
        with Bundle.open(root).edit():
            pass


@pytest.mark.parametrize("sm", store.SHIPPED)
@pytest.mark.parametrize("model", [*MODELS, "today's"])
def test_a_board_keeps_its_kernels_when_ours_are_retuned(stored, model, sm, request, monkeypatch):
    import onnx

    today = model == "today's"
    bundle = Bundle.open(
        request.getfixturevalue("cs_vit_bundle") if today else stored / f"{model}-bundle"
    )
    monkeypatch.setattr(preprocess, "_STRIP_PIXELS", 64)
    monkeypatch.setattr(store, "compile_kernels", lambda _: pytest.fail("a board cannot compile"))
    launches = list(face.face_launches(bundle, MODEL, sm))
    assert launches[0] != preprocess.preprocess_launches(bundle.face_input)[0]
    for graph in bundle.manifest.networks[MODEL].graphs:
        nodes = onnx.load(bundle.path(graph.file)).graph.node
        launches += [node_launch(node) for node in nodes if node.domain == DOMAIN]
    assert all(store.load_kernel(bundle, launch, sm).cubin for launch in launches)


@pytest.mark.parametrize("stored", [FORMAT_1], indirect=True)
def test_a_board_finds_faces_on_its_cpu_if_the_bundle_has_no_kernels_for_that(
    stored, periocular_bundle, tmp_path, monkeypatch, caplog
):
    """The pretend board cannot run format 1's own crop kernels, so a new bundle stands in."""

    def no_triton(jobs):
        raise MissingError("the GPU kernels need Triton")

    monkeypatch.setattr(view, "compile_kernels", no_triton)
    assert view.view_launches(Bundle.open(stored / "periocular-bundle"), 87) is None
    picture = render(3, 1)
    with open_board(periocular_bundle, tmp_path) as board:
        with board.bundle.edit() as draft:
            draft.update(files={f: h for f, h in draft.manifest.files.items() if "view" not in f})
        board.pretend_torch()
        with Pipeline.load(board.bundle, backend="torch") as pipeline:
            found = pipeline.embed(*picture)
    assert found @ Pipeline.load(board.bundle, device="cpu").embed(*picture) > 0.999
    assert "Export it again" in caplog.text


def test_a_board_keeps_its_kernels_for_finding_faces(cs_vit_bundle, monkeypatch):
    exported = view.INSTALLED
    retuned = msgspec.structs.replace(exported, peaks=msgspec.structs.replace(view.PEAKS, warps=4))
    monkeypatch.setattr(view, "INSTALLED", retuned)
    assert view.view_launches(Bundle.open(cs_vit_bundle), 87) == exported


@pytest.mark.parametrize("model", MODELS)
def test_a_run_keeps_its_model_id(stored, expected, model):
    assert Run.load(stored / f"{model}-run").model_id == expected[model]["inspect"]["model_id"]


def test_a_run_exported_again_opens_its_gallery(stored, expected):
    again = export(stored / "cs-vit-run", stored / "again")
    # From format 2 on, the stored score and templates are INT8's.
    format = json.loads((stored / "cs-vit-bundle/manifest.json").read_text())["format"]
    with again.edit() as draft:
        draft.update(thresholds=Bundle.open(stored / "cs-vit-bundle").manifest.thresholds)
    for bundle in (stored / "cs-vit-bundle", again):
        with Door.open(bundle, stored / "people.db", create=False) as door:
            decision = door.verify(Card(212, 7041), stored / "data/person-01/5.png")
            assert (decision.subject, decision.score) == (
                "Ada",
                pytest.approx(expected["score"], abs=1e-4 if format == 1 else 0.01),
            )
            assert door.verify("Ada", stored / "data/person-09/5.png").reason == "no match"


def test_a_gallery_its_log_and_its_backup_open_whole(stored, expected, cli):
    def gallery(*arguments):
        done = cli("gallery", *arguments, "--gallery", stored / "people.db", "--json")
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    def holds(rows, earlier):
        return all(old.items() <= row.items() for row, old in zip(rows, earlier, strict=True))

    assert holds(gallery("list")["people"], expected["people"])
    assert holds(gallery("log")["events"][: len(expected["events"])], expected["events"])
    (stored / "people.db").unlink()
    gallery("restore", stored / "backup.db")
    assert holds(gallery("list")["people"], expected["people"]), "Dee stays removed"


def test_a_model_id_is_the_same_in_every_release():
    """A new field of the face input, at its default, must leave this hash alone."""
    face_input = FaceInput((PERIOCULAR,), 16, 32, enhance=False)
    assert face_input.canonical() == (
        b'{"enhance":false,"height":16,"regions":[{"below_eyes":-0.05,"height":1.0,'
        b'"name":"periocular","width":2.0}],"version":1,"width":32}'
    )
    whole_numbers = FaceInput((Region("periocular", 2, 1, -0.05),), 16, 32, enhance=False)
    assert model_id(b"weights", whole_numbers) == model_id(b"weights", face_input)
    assert model_id(b"weights", FaceInput((PERIOCULAR,), 16, 32)) != model_id(
        b"weights", face_input
    )
