"""Zeros, a constant and another case's output fail the self-test of every graph."""

from itertools import permutations

import numpy as np
import pytest

from edgebio.bundle.folder import Bundle
from edgebio.bundle.selftest import TOLERANCE, load_cases, relative_error, self_test
from edgebio.calibration.calibrate import calibrate
from edgebio.errors import CheckError, InputError
from edgebio.export.model import export
from edgebio.graph.session import open_graph
from tests.graph.foreign_models import noise, saved
from tests.graph.precision_models import feeds, foreign_bundle, parse


def assert_discerning(bundle):
    for name, network in bundle.manifest.networks.items():
        right = [outputs for _, outputs in load_cases(bundle, name)]
        mean = {key: np.mean([one[key] for one in right], axis=0) for key in right[0]}
        zeros = {key: 0 * value for key, value in mean.items()}
        wrong = [[same] * len(right) for same in (zeros, mean, *right)]
        for case, other in permutations(range(len(right)), 2):
            wrong.append([*right[:case], right[other], *right[case + 1 :]])
        for graph in network.graphs:
            self_test(bundle, name, open_graph(bundle, name, graph.precision), graph.tolerance)
            for answers in map(iter, wrong):
                with pytest.raises(CheckError, match="self-test failed"):
                    self_test(bundle, name, lambda _, a=answers: next(a), graph.tolerance)


def test_a_face_bundle(periocular_bundle):
    assert_discerning(Bundle.open(periocular_bundle))


@pytest.mark.parametrize(
    ("body", "output", "cases"),
    [
        ("y = Tanh(x)", "float[4, 16] y", 1),
        ("k = Constant<value_float = 30.0>() y = Add(x, k)", "float[4, 16] y", 3),
        (
            "k = Constant<value_float = 5.0>() a = Abs(x) m = ReduceMean<keepdims = 0>(a) "
            "s = Sub(k, m) y = Sigmoid(s)",
            "float y",
            3,
        ),
    ],
    ids=["one case", "a large common part", "a saturated classifier"],
)
def test_outputs_that_are_few_or_alike(tmp_path, body, output, cases):
    model = parse(body, outputs=output)
    assert_discerning(foreign_bundle(tmp_path / "bundle", model, feeds((4, 16), cases)))


def test_a_model_that_ignores_its_input_is_not_published(tmp_path):
    with pytest.raises(InputError, match="same outputs for every test input"):
        foreign_bundle(tmp_path / "bundle", parse("y = Sub(x, x)"), feeds((4, 16), 3))
    assert not (tmp_path / "bundle").exists()


@pytest.mark.parametrize("peaks", [(60, -60), (61, -60), (70, 0)])
def test_int8_on_signals_with_rare_peaks_keeps_the_usual_tolerance(tmp_path, peaks):
    text = "g (float[1,4,4096] x) => (float[1,4,4094] y) { y = Conv(x, w) }"
    signal = noise(60, 4, 4096)
    signal[0, 0, :2] = peaks
    np.save(samples := tmp_path / "samples.npy", signal)
    source = saved(tmp_path, text, w=noise(4, 4, 3))
    bundle = export(source, tmp_path / "bundle", samples=samples)
    assert calibrate(bundle, samples)["int8"].int8_share == 1
    assert bundle.graph("model", "int8").tolerance == TOLERANCE["int8"]
    assert len(list(bundle.root.glob("reference/*"))) == 1
    assert_discerning(bundle)
    exact, found = (open_graph(bundle, "model", p)({"x": signal[:1]}) for p in ("fp32", "int8"))
    assert 1 - relative_error(found, exact) ** 2 / 2 >= 0.95
