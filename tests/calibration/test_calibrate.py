import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from sklearn.metrics import roc_curve

from edgebio.bundle.folder import Bundle
from edgebio.bundle.gates import Budget
from edgebio.bundle.selftest import relative_error
from edgebio.bundle.thresholds import OperatingPoint, Threshold, Thresholds
from edgebio.calibration.calibrate import calibrate
from edgebio.calibration.data import CalibrationData
from edgebio.calibration.recipe import Recipe
from edgebio.calibration.revalidate import revalidate
from edgebio.errors import CheckError, InputError
from edgebio.graph.precision.error_metric import ErrorMetric
from edgebio.graph.precision.fallback import load_graph
from edgebio.graph.session import open_graph, open_rounded
from edgebio.media.samples import list_samples
from edgebio.recipes import load_recipe
from edgebio.recognition.pipeline import Pipeline
from tests.graph.precision_models import convolutions, feeds, foreign_bundle, perceptron

RECIPES = Path(__file__).parents[2] / "calibration"
BAD = Recipe(percentile=5)


def save(path, scale=1.0, count=90):
    np.save(path, np.concatenate([inputs["x"] for inputs in feeds((1, 32), count, scale, 5)]))
    return path


def contents(bundle):
    return {path: path.read_bytes() for path in bundle.root.rglob("*") if path.is_file()}


def thresholds(value):
    point = OperatingPoint(float(value), 1e-3)
    return Thresholds(still=Threshold(point, (point,), 100, "fp32"))


@pytest.fixture
def foreign(tmp_path):
    return foreign_bundle(tmp_path / "bundle", perceptron(), feeds((1, 32), 2))


@pytest.fixture
def samples(tmp_path):
    return save(tmp_path / "samples.npy")


@pytest.fixture(scope="session")
def calibrated(made_once, cs_vit_bundle, periocular_bundle, people):
    def get(kind):
        source = {"cs-vit": cs_vit_bundle, "periocular": periocular_bundle}[kind]
        # Sixteen clips can judge only a loose budget.
        recipe = Recipe(int8=Budget(false_accepts=5, false_rejects=0.07))
        recipe = recipe if kind == "periocular" else Recipe()
        name = f"gated-{kind}" if kind == "periocular" else f"int8-{kind}"
        return made_once(name, lambda to: calibrate(shutil.copytree(source, to), people, recipe))

    return get


def test_a_foreign_model_is_judged_on_other_samples(foreign, samples, cli):
    done = cli("calibrate", foreign.root, samples, "--json", "--method", "minmax")
    verdict = json.loads(done.stdout)["int8"]
    assert (verdict["passed"], verdict["samples"], verdict["int8_share"]) == (True, 60, 1)
    [inputs] = feeds((1, 32), 1, seed=9)
    found, exact = (Pipeline.load(foreign.root, precision=p).run(inputs) for p in ("int8", "fp32"))
    assert 1e-3 < relative_error(found, exact) < 0.1


def test_only_the_fragile_layer_returns_to_float(tmp_path, samples):
    bundle = foreign_bundle(tmp_path / "bundle", perceptron(4, fragile=2), feeds((1, 32), 2))
    verdict = calibrate(bundle, samples)["int8"]
    assert (verdict.float_layers, verdict.int8_share) == ({"model": ("layer2",)}, 0.75)


def test_a_layer_that_harms_only_the_gpus_form_is_found_too(tmp_path):
    """A CPU's form leaves the first convolution in float, and fails at the third."""
    samples = feeds((1, 3, 8, 8), 30)
    np.save(tmp_path / "samples.npy", np.concatenate([inputs["x"] for inputs in samples]))
    bundle = foreign_bundle(tmp_path / "bundle", convolutions(fragile=(0, 2)), samples[:2])
    verdict = calibrate(bundle, tmp_path / "samples.npy")["int8"]
    assert set(verdict.float_layers["model"]) == {"layer0", "layer2"}


def test_a_bad_calibration_exits_1_and_publishes_nothing(foreign, samples, tmp_path, cli):
    (tmp_path / "bad.toml").write_text("percentile = 5")
    before = contents(foreign)
    done = cli("calibrate", foreign.root, samples, "--recipe", tmp_path / "bad.toml")
    assert done.returncode == 1
    assert done.stderr.splitlines()[-1].startswith("error: no INT8 graph passes")
    assert contents(foreign) == before


def test_a_bad_calibration_leaves_a_good_one_whole(foreign, samples):
    calibrate(foreign, samples)
    before = contents(foreign)
    with pytest.raises(CheckError, match="stays"):
        calibrate(foreign, samples, BAD)
    assert contents(foreign) == before


def test_an_earlier_graph_that_fails_on_new_data_is_withdrawn(foreign, samples, tmp_path):
    calibrate(foreign, samples)
    with pytest.raises(CheckError, match="withdrawn"):
        calibrate(foreign, save(tmp_path / "louder.npy", 30), BAD)
    assert not foreign.manifest.gates["int8"].passed
    with pytest.raises(InputError, match="edgebio calibrate"):
        Pipeline.load(foreign.root, precision="int8")


@pytest.mark.parametrize("recipe", [Recipe(), BAD])
def test_an_overflow_that_only_real_samples_show_is_repaired(tmp_path, recipe):
    bundle = foreign_bundle(tmp_path / "bundle", perceptron(gain=300), feeds((1, 32), 2))
    [pixels] = feeds((1, 32), 1, 255, seed=9)
    exact = open_graph(bundle, "model", "fp32")(pixels)
    assert relative_error(open_graph(bundle, "model", "fp16")(pixels), exact) > 1
    try:
        calibrate(bundle, save(tmp_path / "pixels.npy", 255), recipe)
        assert (
            relative_error(open_rounded(load_graph(bundle, "model", "int8"))(pixels), exact) < 0.1
        )
    except CheckError:
        assert recipe == BAD
    assert relative_error(open_graph(bundle, "model", "fp16")(pixels), exact) < 2e-3


def test_unfit_samples_are_refused(foreign, tmp_path):
    np.save(tmp_path / "same.npy", np.ones((50, 32)))
    np.save(tmp_path / "pickle.npy", np.array([{}]), allow_pickle=True)
    for name, cause in (("same.npy", "different samples"), ("pickle.npy", "pickles"), ("", "npy")):
        with pytest.raises(InputError, match=cause):
            calibrate(foreign, tmp_path / name)


def test_too_few_people_or_pictures_are_refused(periocular_bundle, people, tmp_path):
    bundle, data = shutil.copytree(periocular_bundle, tmp_path / "bundle"), tmp_path / "data"
    for count, cause in (
        (2, "at least 3 people"),
        (6, "34 genuine and 4,000 impostor pairs, and has 0 and 6"),
    ):
        for person in sorted(people.glob("*/"))[:count]:
            (data / person.name).mkdir(parents=True, exist_ok=True)
            shutil.copy(person / "1.png", data / person.name)
        shutil.copy(people / "eyes.csv", data)
        with pytest.raises(InputError, match=cause):
            calibrate(bundle, data)


def test_the_recipes_load_and_the_default_one_is_the_default():
    other = Recipe("minmax", 1, 1, 16, *[Budget(0, 0, 0, 0, 0)] * 2)
    assert load_recipe(RECIPES / "default.toml", other) == Recipe()
    assert load_recipe(RECIPES / "strict.toml", Recipe()).int8.mean_cosine > 0.99


def test_the_verdict_equals_a_count_by_hand(calibrated, people):
    bundle = Bundle.open(calibrated("cs-vit"))
    verdict = bundle.manifest.gates["int8"]
    source = CalibrationData(Pipeline.load(bundle), people)
    group = source.for_gate(verdict.scales_cutoff)
    seen = {i["crops"].tobytes() for i in source.for_scales(verdict.scales_cutoff, 999).inputs}
    assert seen.isdisjoint(inputs["crops"].tobytes() for inputs in group.inputs)
    assert verdict.people == 16

    lower = open_graph(bundle, "model", "int8")
    if "GPU" in verdict.ran_on:
        lower = open_rounded(load_graph(bundle, "model", "int8"))
    exact, found = (
        np.concatenate([run(inputs)["embedding"] for inputs in group.inputs])
        for run in (open_graph(bundle, "model", "fp32"), lower)
    )
    assert verdict.mean_cosine == pytest.approx((exact * found).sum(axis=1).mean(), abs=1e-4)
    assert 0.99 <= verdict.mean_cosine < 0.99999
    first, second = np.triu_indices(len(exact), 1)
    same = np.take(group.people, first) == np.take(group.people, second)
    still = verdict.probes["still"]
    before, after = ((e @ e.T)[first, second] for e in (exact, found))
    gained = (after > still.threshold + 1e-6) & (before <= still.threshold + 1e-6)
    assert (still.genuine_pairs, still.false_accepts) == (same.sum(), gained[~same].sum())
    far, tar, _ = roc_curve(same, after)
    assert still.eer == pytest.approx(far[np.argmin(abs(1 - tar - far))], abs=0.005)
    assert bundle.find_graph("model", "int8", "plugin")
    kinds = [node.op_type for node in load_graph(bundle, "model", "int8").graph.node]
    layers = kinds.count("Gemm") + kinds.count("Conv") - len(verdict.float_layers["model"])
    assert kinds.count("QuantizeLinear") > layers > 10


def test_the_aggregator_and_reranker_are_quantised_and_gated(calibrated):
    bundle = Bundle.open(calibrated("periocular"))
    assert set(bundle.manifest.gates["int8"].probes) == {"still", "video", "shortlist"}
    for network in ("model", "aggregator", "reranker"):
        nodes = load_graph(bundle, network, "int8").graph.node
        assert any(node.op_type == "QuantizeLinear" for node in nodes)
    rows = np.linalg.qr(np.random.default_rng(0).normal(size=(64, 64)))[0].astype(np.float32)
    matchers = (Pipeline.load(bundle, precision=p).matcher for p in ("int8", "fp32"))
    scores = [matcher.score(rows[:8], rows[:3], video=True) for matcher in matchers]
    np.testing.assert_allclose(*scores, atol=0.03)


def test_a_new_threshold_repeats_the_gate(calibrated, people, tmp_path):
    bundle = Bundle.open(shutil.copytree(calibrated("cs-vit"), tmp_path / "bundle"))
    before = bundle.manifest.gates["int8"]
    assert not before.probes["still"].deployed
    with bundle.edit() as draft:
        draft.update(thresholds=thresholds(0.999))
        revalidate(draft, list_samples(people))
    after = bundle.manifest.gates["int8"]
    assert (after.passed, after.people, after.method) == (True, before.people, before.method)
    assert (after.probes["still"].deployed, after.probes["still"].threshold) == (True, 0.999)

    # Half of the strangers lie above this one, so that dozens of them cross it.
    with bundle.edit() as draft:
        draft.update(thresholds=thresholds(0))
        notes = revalidate(draft, list_samples(people))
    assert "new false accepts" in notes[-1]
    assert "withdrawn" in notes[-1]
    assert all(graph.precision != "int8" for graph in bundle.manifest.networks["model"].graphs)


@pytest.mark.parametrize("kind", ["cs-vit", "periocular"])
def test_int8_graphs_are_valid_and_build_strongly_typed(calibrated, kind):
    trt = pytest.importorskip("tensorrt_rtx")
    bundle, logger = Bundle.open(calibrated(kind)), trt.Logger(trt.Logger.ERROR)
    model, builder = load_graph(bundle, "model", "int8"), trt.Builder(logger)
    onnx.checker.check_model(model, full_check=True)
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, logger)
    assert parser.parse(model.SerializeToString())
    assert builder.build_serialized_network(network, builder.create_builder_config())


def test_an_output_that_passes_through_zero_is_judged_by_its_usual_size():
    exact = [{"y": np.float32([value])} for value in (-3, 0, 3)]
    cosine = ErrorMetric(exact).cosine
    assert cosine({"y": np.float32([0.1])}, exact[1]) == pytest.approx(1 - 0.01 / 6 / 2)
    assert cosine({"y": np.float32([6])}, exact[2]) == 0.5
    assert cosine({"y": np.float32([np.nan])}, exact[2]) == -1


def test_a_sample_that_breaks_fp32_is_bad_input_and_withdraws_nothing(foreign, tmp_path):
    before = contents(foreign)
    np.save(tmp_path / "huge.npy", np.random.default_rng(0).choice([-3e38, 3e38], (9, 32)))
    with pytest.raises(InputError, match="even in FP32"):
        calibrate(foreign, tmp_path / "huge.npy")
    assert contents(foreign) == before


def test_fused_blocks_that_stray_on_the_data_are_replaced(cs_vit_bundle, people, tmp_path):
    def operators():
        graph = onnx.load(bundle.path(bundle.graph("model", "fp16", "plugin").file))
        return graph, {node.op_type for node in graph.graph.node}

    bundle = Bundle.open(shutil.copytree(cs_vit_bundle, tmp_path / "bundle"))
    fused, kinds = operators()
    assert kinds == {"Kernel"}
    largest = max(fused.graph.initializer, key=lambda tensor: len(tensor.raw_data))
    weights = onnx.numpy_helper.to_array(largest).copy()
    weights.ravel()[::10] = 0
    largest.raw_data = weights.tobytes()
    with bundle.edit() as draft:
        draft.put_graph("model", "fp16", "plugin", fused.SerializeToString(), 1.0)
    calibrate(bundle, people)
    assert {"Kernel", "Gemm"} <= operators()[1]
