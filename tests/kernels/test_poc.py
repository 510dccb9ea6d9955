import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import softmax

from edgebio.kernels.launch import Buffer
from edgebio.kernels.phase import PhaseForm
from edgebio.kernels.poc import Heads, Scores, poc_launch, poc_obstacle, poc_tables

EPSILON = 1e-12
LIMITS = {"float32": 1e-5, "float16": 3e-3}
each_type = pytest.mark.parametrize("dtype", LIMITS)


def by_fft(qkv):
    q, k, v = qkv.astype(np.float64).swapaxes(0, 1)
    cross = np.fft.fft(q).conj().swapaxes(-1, -2) @ np.fft.fft(k)
    scores = np.fft.ifft(cross / np.sqrt(abs(cross) ** 2 + EPSILON)).real
    return (v @ scores).reshape(2, -1, qkv.shape[-1])


def run(machine, q, k, v, scores, dtype=None):
    """On batches x heads x channels x length."""
    length = k.shape[-1] if scores.summed == "bins" else q.shape[-1]
    out = Buffer(dtype or v.dtype.name, (*v.shape[:-1], length))
    heads = [Heads.dense(buffer) for buffer in (*map(Buffer.of, (q, k, v)), out)]
    return machine.run([poc_launch(*heads, scores)], [q, k, v, *poc_tables(*heads[:2])])[0]


def attend(machine, qkv, dtype=None):
    found = run(machine, *qkv.swapaxes(0, 1), Scores(PhaseForm.ROOT, EPSILON), dtype)
    return found.reshape(2, -1, qkv.shape[-1])


def fits(dtype, size, length):
    return poc_obstacle(*[Heads.dense(Buffer(dtype, (1, 1, size, length)))] * 3) is None


def error(found, qkv):
    expected = by_fft(qkv)
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def noise(heads, size, length, dtype, scale=1.0):
    values = np.random.default_rng(0).standard_normal((2, 3, heads, size, length))
    return (values * scale).astype(dtype)


@each_type
@pytest.mark.parametrize(
    "shape", [(8, 32, 64), (2, 32, 196), (1, 64, 121), (1, 32, 256), (3, 1, 4)]
)
def test_matches_a_float64_fft(machine, dtype, shape):
    qkv = noise(*shape, dtype)
    assert error(attend(machine, qkv), qkv) <= LIMITS[dtype]


@settings(max_examples=15)
@given(st.integers(1, 2), st.integers(2, 64), st.integers(2, 16), st.sampled_from(list(LIMITS)))
def test_matches_at_any_shape_that_fits(machine, heads, size, across, dtype):
    qkv = noise(heads, size, across**2, dtype)
    if not fits(dtype, size, across**2):
        qkv = qkv.astype(np.float16)
    assert error(attend(machine, qkv), qkv) <= LIMITS[qkv.dtype.name]


@pytest.mark.parametrize(
    ("dtype", "scale"), [("float16", 1e-2), ("float16", 1e4), ("float32", 1e-4), ("float32", 1e6)]
)
def test_matches_on_small_and_large_values(machine, dtype, scale):
    """At 1e-4 the epsilon decides the result."""
    qkv = noise(2, 32, 64, dtype, scale)
    assert error(attend(machine, qkv), qkv) <= LIMITS[dtype]


@each_type
@pytest.mark.parametrize("length", [64, 196])
def test_is_finite_on_zero_constant_and_huge_values(machine, dtype, length):
    huge = 65504 if dtype == "float16" else 1e30
    signs = np.sign(noise(1, 32, length, dtype))
    assert not attend(machine, np.zeros_like(signs)).any()
    for qkv in np.ones_like(signs), np.full_like(signs, huge), (signs * huge).astype(dtype):
        assert np.isfinite(attend(machine, qkv)).all()


@each_type
def test_a_nan_is_not_hidden_and_stays_in_its_head(machine, dtype):
    qkv = noise(2, 16, 16, dtype)
    qkv[0, 1, 0, 3, 5] = np.nan
    broken = np.isnan(attend(machine, qkv))
    assert broken[0, :16].all() and broken.sum() == 16 * 16


@pytest.mark.parametrize(("source", "result"), [("float16", "float32"), ("float32", "float16")])
def test_the_result_may_have_the_other_type(machine, source, result):
    qkv = noise(2, 16, 16, source)
    found = attend(machine, qkv, result)
    assert found.dtype == result and error(found, qkv) <= LIMITS["float16"]


@pytest.mark.parametrize(
    ("dtype", "size", "length", "taken"),
    [
        ("float16", 64, 256, True),
        ("float16", 65, 16, False),
        ("float16", 8, 289, False),
        ("float32", 32, 256, True),
        ("float32", 64, 121, True),
        ("float32", 33, 144, False),
    ],
)
def test_the_stated_limits(dtype, size, length, taken):
    assert fits(dtype, size, length) == taken


@pytest.mark.parametrize(
    ("dtype", "bins", "lags", "settings"),
    [
        ("float16", 20, 9, {"reversed": True, "scale": -2.0}),
        ("float32", 9, 20, {"absolute": True, "reversed": True, "scale": 3.0}),
        ("float16", 70, 66, {"softmax": "lags", "summed": "lags", "scale": 400.0, "gain": 2.0}),
        ("float32", 35, 18, {"softmax": "bins", "summed": "lags", "scale": -30.0}),
        ("float16", 66, 70, {"softmax": "bins", "absolute": True, "scale": 30.0}),
    ],
)
def test_each_way_to_use_the_scores_on_streams_of_two_lengths(machine, dtype, bins, lags, settings):
    scores, random = Scores(PhaseForm.SUM, 5.0, **settings), np.random.default_rng(0)
    shapes = (7, bins), (7, lags), (5, bins if scores.summed == "bins" else lags)
    q, k, v = (random.standard_normal((1, 2, *shape)).astype(dtype) for shape in shapes)
    cross = np.fft.fft(q.astype(float)).conj().swapaxes(-1, -2) @ np.fft.fft(k.astype(float))
    peaks = np.fft.ifft((cross.conj() if scores.reversed else cross) / (abs(cross) + 5))
    weights = scores.scale * (abs(peaks) if scores.absolute else peaks.real)
    if scores.softmax:
        weights = softmax(weights, axis=-2 if scores.softmax == "bins" else -1)
    expected = scores.gain * v @ (weights if scores.summed == "bins" else weights.swapaxes(-1, -2))
    # A large scale before a softmax magnifies the rounding of the scores.
    limit = LIMITS[dtype] * max(1, abs(scores.scale) / 40)
    found = run(machine, q, k, v, scores)
    assert np.linalg.norm(found - expected) <= limit * np.linalg.norm(expected)
