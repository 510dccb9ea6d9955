import json
import shutil
import time

import cv2
import numpy as np
import pytest

from edgebio import InputError, MissingError
from edgebio.bench import default, power, run
from edgebio.bench import frames as footage
from edgebio.bench.run import bench
from edgebio.cli.bench import show
from edgebio.hardware.jetson import Board
from edgebio.runtime.cpu import CpuBackend
from edgebio.vision.synthetic import render
from tests.hardware.boards import write_board


@pytest.fixture
def warm(monkeypatch):
    """Spares the second process that the cold start takes."""
    monkeypatch.setattr(run, "cold_start", lambda pipeline, given: (1.0, 1.0))


def test_the_command_reports_plots_and_judges_a_baseline(cli, cs_vit_bundle, tmp_path):
    arguments = "bench", cs_vit_bundle, "--device", "cpu", "--runs", 20, "--json"
    report = json.loads(cli(*arguments, "--plot", tmp_path / "plot.png").stdout)
    assert [report[key] for key in ("device", "backend", "precision")] == [
        "cpu",
        "onnxruntime",
        "fp32",
    ]
    assert list(report["latency_ms"]) == ["p50", "p90", "p99", "max"]
    assert list(report["latency_ms"].values()) == pytest.approx(
        np.percentile(report["samples_ms"], [50, 90, 99, 100]), abs=1e-3
    )
    assert list(report["stages"]) == ["quality", "preprocess", "inference"]
    assert report["cold_start_ms"] > 20
    assert 20 < report["peak_memory_mb"] < 300
    assert cv2.imread(str(tmp_path / "plot.png")).std() > 10

    report["latency_ms"] = dict.fromkeys(report["latency_ms"], 1e-4)
    (tmp_path / "old.json").write_text(json.dumps(report))
    done = cli(*arguments, "--baseline", tmp_path / "old.json")
    assert done.returncode == 1
    assert json.loads(done.stdout)["regressions"][0].startswith("p50 rose from 0.0001 to ")


@pytest.mark.skipif(Board.find() is not None, reason="this is a Jetson")
def test_asking_for_a_jetson_elsewhere_says_what_to_do(cli):
    done = cli("bench", "--device", "jetson", "--json")
    assert (done.returncode, done.stdout) == (3, "")
    assert "--host user@board" in done.stderr


def test_work_is_timed_and_gaps_are_not(cs_vit_bundle, monkeypatch, warm):
    clock = [0.0]
    infer = CpuBackend._infer

    def wait(seconds):
        clock[0] += seconds

    monkeypatch.setattr("edgebio.bench.work.perf_counter", lambda: clock[0])
    monkeypatch.setattr("edgebio.bench.work.sleep", wait)
    monkeypatch.setattr(CpuBackend, "_infer", lambda *given: wait(0.004) or infer(*given))
    report = bench(cs_vit_bundle, device="cpu", runs=5, idle_ms=1000)
    assert report.samples_ms == [4.0] * 5
    assert report.throughput_fps == pytest.approx(250)
    assert clock[0] > 5


def test_the_aggregator_is_a_stage(periocular_bundle, warm):
    report = bench(periocular_bundle, device="cpu", runs=3)
    assert list(report.stages) == ["quality", "preprocess", "inference", "aggregator"]


def test_a_foreign_model_runs_on_its_reference_inputs(tmp_path):
    import onnx

    from edgebio.export.model import export

    text = (
        '<ir_version: 9, opset_import: ["": 20]> m(float[2, 8] x) => (float[2, 8] y) {y = Relu(x)}'
    )
    onnx.save(onnx.parser.parse_model(text), tmp_path / "model.onnx")
    bundle = export(tmp_path / "model.onnx", tmp_path / "bundle").root
    report = bench(bundle, device="cpu", runs=3)
    assert (report.kind, list(report.stages), len(report.samples_ms)) == (
        "foreign",
        ["inference"],
        3,
    )
    with pytest.raises(InputError, match="Leave out --input"):
        bench(bundle, input=tmp_path)


def test_finding_the_eyes_is_a_stage_on_real_video(cs_vit_bundle, shared_data, detector, warm):
    report = bench(cs_vit_bundle, device="cpu", input=shared_data / "grid-video", runs=10)
    assert next(iter(report.stages)) == "find_eyes"


def test_bad_frames_and_files_are_counted(cs_vit_bundle, people, tmp_path, warm):
    shutil.copytree(people / "person-01", tmp_path / "person-01")
    shutil.copy(people / "eyes.csv", tmp_path)
    person = tmp_path / "person-01"
    shutil.rmtree(person / "clip")
    (person / "1.png").write_bytes(b"")
    (person / "._3.png").write_bytes(b"litter")
    cv2.imwrite(str(person / "2.png"), np.zeros((192, 192), np.uint8))
    report = bench(cs_vit_bundle, device="cpu", input=person, runs=8)
    assert (report.failed_frames, len(report.samples_ms)) == (2, 8)
    assert [line.rpartition("/")[2] for line in report.unreadable] == ["1.png: the file is empty"]
    assert "find_eyes" not in report.stages
    for file, message in (
        ("1.png", "is empty"),
        ("2.png", "none of the 1 frames"),
        ("9", "no such"),
    ):
        with pytest.raises(InputError, match=message):
            bench(cs_vit_bundle, device="cpu", input=person / file)


def test_frames_are_in_order_and_their_memory_is_capped(tmp_path, monkeypatch):
    for index in range(1, 13):
        cv2.imwrite(str(tmp_path / f"frame{index}.PNG"), render(0, 0)[0] * 0 + index)
    monkeypatch.setattr(footage, "_HELD_BYTES", 10 * 192 * 192 * 3)
    found = footage.load_footage(tmp_path, 100).frames
    assert [given.pixels.max() for given in found] == list(range(1, 12))


def test_a_board_s_readings_join_the_report(cs_vit_bundle, tmp_path, monkeypatch, capsys, warm):
    board = Board.find(write_board(tmp_path, "orin-nano"))
    monkeypatch.setattr(Board, "find", lambda: board)
    monkeypatch.setattr(power, "SECONDS", 0.1)
    show(bench(cs_vit_bundle, device="cpu", runs=3))
    printed = capsys.readouterr().out
    for text in (
        "Orin Nano",
        "36.4.3",
        "MAXN_SUPER",
        "gpu 1020 MHz",
        "cpu 48.5 C",
        "8.00 W",
        " mJ",
    ):
        assert text in printed


def test_energy_is_power_times_the_time_of_a_frame(tmp_path, monkeypatch):
    monkeypatch.setattr(power, "SECONDS", 0.1)
    count = [0]

    def frames():
        while True:
            count[0] += 1
            yield time.sleep(0.001)

    monkeypatch.setattr(power, "perf_counter", lambda: 0.02 * count[0])
    report = power.watch(Board.find(write_board(tmp_path, "agx-orin")), frames())
    assert report.energy_per_frame_mj == pytest.approx(17 * 20)


def test_with_no_bundle_the_one_at_hand_is_timed(cs_vit_bundle, tmp_path, monkeypatch, warm):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(default, "find_spec", lambda name: None)
    with pytest.raises(MissingError, match="edgebio bench BUNDLE"):
        bench(device="cpu")
    shutil.copytree(cs_vit_bundle, tmp_path / "engines" / "door")
    assert bench(device="cpu", runs=1).bundle == "engines/door"


def test_with_none_at_hand_an_untrained_model_is_made_once(tmp_path, monkeypatch, warm):
    from edgebio.training.recipe import PRESETS

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("EDGEBIO_CACHE", str(tmp_path / "cache"))
    small = PRESETS["cs-vit"]["small"]
    monkeypatch.setattr("edgebio.models.cs_vit.CsVitConfig", lambda: small.model)
    monkeypatch.setattr("edgebio.models.cs_vit.PAPER_INPUT", small.preprocess)
    for name in ("graph.publish.put_face_kernels", "export.writer.add_plugin_graphs"):
        monkeypatch.setattr(f"edgebio.{name}", lambda *given: None)
    assert "untrained" in bench(device="cpu", runs=1).notes[0]
    monkeypatch.setattr("edgebio.export.model.export", None)
    assert bench(device="cpu", runs=1).kind == "cs-vit"
