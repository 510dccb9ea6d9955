import resource
import signal
import subprocess
import sys
from types import SimpleNamespace

import pytest

from edgebio import InputError
from edgebio.files import check_output, staged_folder, write_atomic
from edgebio.recipes import Record, load_recipe


def write(target, text):
    with staged_folder(target, "thing", ["a"]) as draft:
        (draft / "a").write_text(text)


def test_a_folder_is_replaced_whole_and_leaves_nothing_behind(tmp_path):
    for text in ("old", "new"):
        write(tmp_path / "out", text)
    assert (tmp_path / "out/a").read_text() == "new"
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


@pytest.mark.parametrize("ours", [False, True])
@pytest.mark.parametrize("name", ["people.db", ".env", ".git/HEAD"])
def test_a_users_files_are_never_replaced(tmp_path, ours, name):
    if ours:
        write(tmp_path / "out", "old")
    write_atomic(tmp_path / "out" / name, b"mine")
    with pytest.raises(InputError, match="--out"):
        write(tmp_path / "out", "new")
    assert (tmp_path / "out" / name).read_bytes() == b"mine"


@pytest.mark.parametrize("fault", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_write_keeps_the_old_folder_and_is_swept_by_the_next(tmp_path, fault):
    write(tmp_path / "out", "old")
    program = f"""
import os, pathlib, sys, time
from edgebio.files import staged_folder
with staged_folder(pathlib.Path(sys.argv[1]), "thing", ["a"]) as draft:
    (draft / "a").write_text("new")
    os.kill(os.getpid(), {int(fault)})
    time.sleep(5)
"""
    subprocess.run([sys.executable, "-c", program, tmp_path / "out"], capture_output=True)
    assert (tmp_path / "out/a").read_text() == "old"
    write(tmp_path / "out", "newer")
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


def test_two_writers_at_once_each_publish_a_whole_folder(tmp_path):
    with staged_folder(tmp_path / "out", "thing", ["a"]) as draft:
        (draft / "a").write_text("slow")
        write(tmp_path / "out", "quick")
        assert (tmp_path / "out/a").read_text() == "quick"
    assert (tmp_path / "out/a").read_text() == "slow"


def test_a_full_disk_keeps_the_old_file(tmp_path):
    write_atomic(tmp_path / "a", b"old")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, before[1]))
    try:
        with pytest.raises(OSError, match="large"):
            write_atomic(tmp_path / "a", bytes(2 << 20))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


class Inner(Record):
    rate: float = 0.5
    steps: int = 1


class Outer(Record):
    name: str = ""
    inner: Inner = Inner(steps=7)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_recipe_as_windows_saves_it_overrides_only_its_keys(tmp_path, encoding):
    (tmp_path / "r.toml").write_bytes('name = "Zoë"\r\n[inner]\r\nrate = 1\r\n'.encode(encoding))
    assert load_recipe(tmp_path / "r.toml", Outer()) == Outer("Zoë", Inner(1.0, 7))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[inner]\nstep = 2", "unknown field `step`"),
        ("inner.steps = 'x'", "inner.steps"),
        ("a = ", "r.toml"),
    ],
)
def test_recipe_faults_are_named(tmp_path, text, cause):
    (tmp_path / "r.toml").write_text(text)
    with pytest.raises(InputError, match=cause):
        load_recipe(tmp_path / "r.toml", Outer())


def test_an_output_replaces_only_its_own_kind(tmp_path):
    def check(path):
        check_output(path, "--out", "thing", (b"ours", b"v1"), (b"mine",))

    check(path := tmp_path / "out")
    for content in (b"", b"v1 of ours", b"mine"):
        path.write_bytes(content)
        check(path)
    path.write_bytes(b"SQLite format 3, ours")
    for other in (path, tmp_path):
        with pytest.raises(InputError, match=r"not an edgebio thing\. Choose another --out"):
            check(other)


@pytest.mark.parametrize("suffix", [".png", ".svg", ".pdf"])
def test_a_plot_replaces_a_plot_and_no_other_picture(tmp_path, suffix):
    from matplotlib.figure import Figure

    from edgebio.bench.plot import check_plot, write_plot

    latency = SimpleNamespace(p50=1, p90=2, p99=3)
    report = SimpleNamespace(title=str, samples_ms=[1, 2], latency_ms=latency, stages={"model": 1})
    for _ in range(2):
        write_plot(report, path := tmp_path / f"plot{suffix}")
    Figure().savefig(path)
    with pytest.raises(InputError, match="another --plot"):
        check_plot(path)
