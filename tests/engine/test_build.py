"""Building on the pretend board: the choices, the cache and the faults."""

import json
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from msgspec.structs import replace

from edgebio import CheckError, InputError, MissingError, Pipeline
from edgebio.bundle.folder import Bundle
from edgebio.engine import build, cache
from edgebio.engine.build import open_builder
from edgebio.engine.library import this_target
from edgebio.engine.recipe import BuildRecipe
from edgebio.export import engine as export_engine
from edgebio.export.engine import build_engine
from edgebio.files import locked
from edgebio.runtime import engine_check
from tests.board.board import need_headers, open_board, timed_at

PORTABLE = BuildRecipe(attention="portable")
SPIN, SLEEP = 1, 4
"""`CU_CTX_SCHED_SPIN` and `CU_CTX_SCHED_BLOCKING_SYNC`, from cuda.h."""


@pytest.fixture
def board(cs_vit_bundle, tmp_path):
    with open_board(cs_vit_bundle, tmp_path) as board:
        yield board


def files(bundle):
    return {path.name: path.read_bytes() for path in (bundle.root / "engines").iterdir()}


def settings(bundle, engine):
    return json.loads(cache.engine_path(bundle, engine).read_bytes().partition(b"\n")[0])


def serving(bundle, precision=None):
    return cache.choose_engine(bundle, this_target(), precision)


def test_a_plugin_engine_passes_its_self_test_through_the_real_plugin(board):
    need_headers()
    engine = build_engine(board.bundle, BuildRecipe(attention="plugin"))
    assert (engine.attention, engine.verified) == ("plugin", True)
    assert set(files(board.bundle)) == {
        "index.json",
        engine.plugin.file,
        engine.parts["model"].file,
    }
    assert serving(board.bundle) == engine


@pytest.mark.parametrize("faster", ["plugin", "portable"])
def test_auto_keeps_the_faster_and_builds_nothing_twice(board, monkeypatch, faster):
    need_headers()
    board.build_here()
    monkeypatch.setattr(
        export_engine, "check_engine", timed_at(lambda engine: 2 - (engine.attention == faster))
    )
    engine = build_engine(board.bundle)
    assert engine.attention == faster and "1.000 ms, against 2.000 ms" in engine.notes[0]
    board.set(fault="refuses")
    assert build_engine(board.bundle) == engine


def test_auto_keeps_the_portable_engine_when_the_plugin_crashes_the_builder(board, monkeypatch):
    need_headers()
    board.set(fault="plugin aborts")
    isolated, check = build.isolated, timed_at(lambda engine: 1.0)
    monkeypatch.setattr(
        build,
        "isolated",
        lambda what, *job: isolated(what, *job) if "builder" in what else check(*job[1:]),
    )
    engine = build_engine(board.bundle)
    assert engine.attention == "portable"
    assert "builder crashed (Aborted): terminate called" in engine.notes[0]
    assert len(files(board.bundle)) == 2


def test_auto_keeps_the_plugin_engine_when_the_portable_one_fails(board):
    need_headers()
    board.build_here()
    board.set(fault="refuses convolutions")
    engine = build_engine(board.bundle)
    assert serving(board.bundle) == engine and engine.attention == "plugin"
    assert "the portable one failed: TensorRT cannot build" in engine.notes[0]
    board.set(fault="refuses")
    with pytest.raises(CheckError, match=r"cannot build model \(fp32, portable\)"):
        build_engine(board.bundle, BuildRecipe("fp32"))


@pytest.mark.parametrize(("waking_ms", "spin"), [(0.5, True), (0.01, False)])
def test_a_door_spins_if_that_was_faster_on_its_board(board, monkeypatch, waking_ms, spin):
    """The clock moves only in waits: by a millisecond of work, and by a wake-up if it slept."""
    gpu, clock = board.driver, [0.0]

    def wait(stream):
        gpu._flush(stream)
        clock[0] += (1 + waking_ms * (gpu.flags != SPIN)) / 1e3

    monkeypatch.setattr(gpu, "cuStreamSynchronize", wait)
    monkeypatch.setattr(engine_check, "perf_counter", lambda: clock[0])
    monkeypatch.setattr(engine_check, "_SECONDS", 0.005)
    monkeypatch.setattr(build, "isolated", lambda _, function, *given: function(*given))
    engine = build_engine(board.bundle, PORTABLE)
    assert (engine.spin, engine.latency_ms) == (spin, pytest.approx(1 if spin else 1.01))
    for before, after in (SLEEP, SLEEP), (0, SPIN * spin):
        gpu.flags = before
        Pipeline.load(board.bundle).close()
        assert gpu.flags == after
    cache.write_index(board.bundle, [replace(engine, spin=False)])
    Pipeline.load(board.bundle).close()
    assert gpu.flags == 0, "a reload takes the new engine's way"


def test_auto_keeps_the_portable_engine_without_a_compiler(board, monkeypatch):
    need_headers()
    board.build_here()
    monkeypatch.setenv("CXX", "no-such-compiler")
    assert "sudo apt install g++" in build_engine(board.bundle).notes[0]
    with pytest.raises(MissingError, match="no-such-compiler"):
        build_engine(board.bundle, BuildRecipe(attention="plugin"))


def test_the_recipe_and_the_timing_cache_reach_the_builder(board, monkeypatch, tmp_path):
    board.build_here()
    monkeypatch.setenv("EDGEBIO_CACHE", str(tmp_path / "cache"))
    first = build_engine(board.bundle, replace(PORTABLE, workspace_mb=64))
    assert settings(board.bundle, first) == {"tf32": True, "workspace": 64 << 20, "timings": 0}
    second = build_engine(board.bundle, replace(PORTABLE, precision="fp32"))
    assert settings(board.bundle, second) == {"tf32": False, "workspace": 1 << 30, "timings": 1}
    next((tmp_path / "cache" / "timing").iterdir()).write_bytes(b"damaged")
    third = build_engine(board.bundle, PORTABLE)
    assert settings(board.bundle, third)["timings"] == 0
    assert cache.list_engines(board.bundle) == [second, third] and len(files(board.bundle)) == 3


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("wrong", "self-test failed"),
        ("memory", "lack of memory.*--workspace-mb"),
        ("refuses", r"cannot build model \(fp16, portable\): no implementation"),
    ],
)
def test_a_failed_build_leaves_the_last_engine_serving(board, fault, message):
    with pytest.MonkeyPatch.context() as patch:
        board.build_here(patch)
        build_engine(board.bundle, PORTABLE)
    before = files(board.bundle)
    board.set(fault=fault)
    with pytest.raises(CheckError, match=message):
        build_engine(board.bundle, replace(PORTABLE, workspace_mb=99))
    assert files(board.bundle) == before


def test_a_full_disk_leaves_the_last_engine_serving(board, monkeypatch):
    board.build_here()
    build_engine(board.bundle, PORTABLE)
    before = files(board.bundle)

    def full(bundle, engines):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(cache, "write_index", full)
    with pytest.raises(OSError, match="No space"):
        build_engine(board.bundle, replace(PORTABLE, workspace_mb=99))
    assert files(board.bundle) == before


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_build_takes_its_builder_with_it(board, stop):
    board.set(fault="hang")
    command = [sys.executable, "-m", "edgebio", "build-engine", board.bundle.root]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as parent:
        assert "Building the engine" in parent.stderr.readline()
        child = int(parent.stderr.readline())
        parent.send_signal(stop)
        assert "Traceback" not in parent.stderr.read()
    deadline = time.monotonic() + 10
    while is_running(child):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    with locked(board.bundle.root / "engines"):
        assert files(board.bundle) == {}


def is_running(pid):
    try:
        return bool(Path(f"/proc/{pid}/cmdline").read_bytes())
    except OSError:
        return False


def test_a_build_sweeps_only_what_builds_make(board):
    board.build_here()
    folder = board.bundle.root / "engines"
    folder.mkdir()
    for name in ("mine.engine", "model-portable-fp16-0123456789ab.engine", ".edgebio-0a1b.part"):
        (folder / name).touch()
    engine = build_engine(board.bundle, PORTABLE)
    assert set(files(board.bundle)) == {"index.json", "mine.engine", engine.parts["model"].file}


def test_an_engine_from_another_board_names_the_difference_and_the_command(board):
    board.build_here()
    engine = build_engine(board.bundle, replace(PORTABLE, precision="fp32"))
    command = f"Rebuild it: edgebio build-engine '{board.bundle.root}' --precision fp32"
    for change, words in [
        ({"version": "11.1"}, "and this board has TensorRT 11.1"),
        ({"library": "tensorrt_rtx"}, "and this board has TensorRT-RTX"),
        ({"gpu": "Thor", "sm": 110}, "built for Pretend Orin and this board has Thor"),
        ({"sm_count": 4}, "built for 8 SMs and this board or power mode has 4"),
    ]:
        with pytest.raises(InputError) as error:
            cache.choose_engine(board.bundle, replace(engine.target, **change), None)
        assert words in str(error.value) and str(error.value).endswith(command)


def test_each_power_mode_keeps_its_engine_and_an_upgrade_replaces_them(board):
    board.build_here()
    full = build_engine(board.bundle, PORTABLE)
    board.driver.sm_count = 4
    saving = build_engine(board.bundle, PORTABLE)
    assert serving(board.bundle) == saving
    board.driver.sm_count = 8
    assert serving(board.bundle) == full
    board.set(version="99.0.0")
    upgraded = build_engine(board.bundle, PORTABLE)
    assert cache.list_engines(board.bundle) == [saving, upgraded]


@pytest.mark.parametrize("damage", ["engine", "missing", "index", "newer", "outside", "graph"])
def test_damage_is_explained_and_a_build_mends_it(board, damage):
    board.build_here()
    bundle = board.bundle
    engine = build_engine(bundle, PORTABLE)
    path, index = cache.engine_path(bundle, engine), bundle.root / "engines" / "index.json"
    text = index.read_text()
    if damage == "graph":
        with bundle.edit() as draft:
            content = draft.path(draft.graph("model", "fp32").file).read_bytes()
            draft.put_graph("model", "fp16", "portable", content, 0.045)
    else:
        {
            "engine": lambda: path.write_bytes(path.read_bytes()[:-1]),
            "missing": path.unlink,
            "index": lambda: index.write_text(text[:40]),
            "newer": lambda: index.write_text(text.replace('"format": 1', '"format": 2')),
            "outside": lambda: index.write_text(text.replace(path.name, f"../engines/{path.name}")),
        }[damage]()
    with pytest.raises(InputError, match="Rebuild it: edgebio build-engine"):
        serving(bundle)
    assert build_engine(bundle, PORTABLE) == serving(bundle)


def test_the_preferred_engine_serves_until_it_is_withdrawn(board, caplog):
    caplog.set_level("INFO", "edgebio")
    board.build_here()
    fp16 = build_engine(board.bundle, PORTABLE)
    with open_builder(board.bundle, PORTABLE, export_engine.check_engine) as builder:
        fp32 = builder.build("fp32")
        assert cache.list_engines(board.bundle) == [fp16]
        builder.publish(fp32, preferred=True)
        builder.publish(builder.build("fp32"))
        builder.publish(fp16)
        assert serving(board.bundle).precision == "fp32"
        assert "the fp32 engine still serves" in caplog.text
        builder.withdraw(fp32)
    assert serving(board.bundle) == fp16 and len(files(board.bundle)) == 2
    with pytest.raises(InputError, match="edgebio calibrate"):
        serving(board.bundle, "int8")


def test_nothing_is_published_into_a_bundle_that_changed_meanwhile(board):
    board.build_here()
    with open_builder(board.bundle, PORTABLE, export_engine.check_engine) as builder:
        engine = builder.build("fp16")
        with Bundle.open(board.bundle.root).edit() as draft:
            draft.drop_graph("model", "fp16", "portable")
        with pytest.raises(InputError, match="changed during the build"):
            builder.publish(engine)
    assert files(board.bundle) == {}


def test_tensorrt_without_a_gpu_says_so(board):
    board.driver.init_status = 34
    with pytest.raises(MissingError, match="Run this on the board"):
        build_engine(board.bundle)
