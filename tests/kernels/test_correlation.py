import re
import subprocess
from importlib import util
from pathlib import Path

import numpy as np
import pytest

from edgebio.kernels.compiler import compile_kernels, obstacle
from edgebio.kernels.correlation import (
    MAX_SIDE,
    Correlation,
    correlation_launch,
    correlation_obstacle,
    correlation_table,
)
from edgebio.kernels.launch import Buffer
from edgebio.kernels.phase import PhaseForm
from tests.kernels.test_phase import FORMULAS

TOOLS = Path(util.find_spec("triton").origin).parent / "backends" / "nvidia" / "bin"
LIMITS = {"float32": 1e-5, "float16": 4e-3}
each_type = pytest.mark.parametrize("dtype", LIMITS)
each_kernel = pytest.mark.parametrize(
    ("shape", "axes"), [((3, 20), 1), ((3, 300), 1), ((3, 6, 9), 2)]
)


def by_fft(step, q, k, values):
    axes = range(-step.axes, 0)
    q, k = (np.fft.fftn(x.astype(np.float64), axes=axes) for x in (q, k))
    peaks = np.fft.ifftn(FORMULAS[step.form](q * k.conj(), step.epsilon), axes=axes)
    peaks = step.scale * (abs(peaks) if step.absolute else peaks.real)
    return peaks * values if step.times_values else peaks


def correlate(machine, step, q, k, values, dtype=None):
    launch = correlation_launch(step, Buffer(dtype or q.dtype.name, q.shape))
    return machine.run([launch], [q, k, values, correlation_table(step)])[0]


def error(machine, step, *signals, dtype=None):
    expected = by_fft(step, *signals)
    found = correlate(machine, step, *signals, dtype)
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def noise(shape, dtype, scale=1.0):
    return (np.random.default_rng(0).standard_normal((3, *shape)) * scale).astype(dtype)


@pytest.mark.parametrize("seed", range(12))
def test_matches_a_float64_fft_at_random_sizes(machine, seed):
    """The epsilon is about as large as a bin, so that each form shows."""
    random, dtype = np.random.default_rng(seed), list(LIMITS)[seed % 2]
    batch = random.integers(1, 4, random.integers(3)).tolist()
    plane = random.integers(1, MAX_SIDE[dtype] + 1, 2).tolist()
    line = [int(random.integers(1, 40)), int(random.integers(1, 257))]
    shape, axes = [(batch + line, 1), ([2, plane[0] * plane[1]], 1), (batch[:1] + plane, 2)][
        seed % 3
    ]
    signals, form = noise(shape, dtype), PhaseForm(seed % 5)
    epsilon = (0.1 * np.prod(shape[-axes:])) ** (2 if form == PhaseForm.ROOT else 1)
    scale = random.uniform(-9, 9)
    absolute, times_values = random.random(2) < 0.5
    step = Correlation(
        Buffer.of(signals[0]), axes, form, float(epsilon), scale, absolute, times_values
    )
    assert error(machine, step, *signals) <= LIMITS[dtype]


@pytest.mark.parametrize(
    ("dtype", "shape", "axes"),
    [
        ("float16", (128, 128), 2),
        ("float16", (16384,), 1),
        ("float16", (17, 509), 1),
        ("float32", (1, 2), 2),
        ("float32", (1,), 1),
    ],
)
def test_matches_at_the_largest_and_least_sizes(machine, dtype, shape, axes):
    signals = noise(shape, dtype)
    step = Correlation(Buffer.of(signals[0]), axes, PhaseForm.SUM, 1e-6)
    assert error(machine, step, *signals) <= LIMITS[dtype]


def test_the_peak_lies_at_the_shift_between_two_pictures(machine):
    picture = np.random.default_rng(0).random((24, 30)).astype(np.float16)
    moved = np.roll(picture, (5, 17), (0, 1))
    step = Correlation(Buffer.of(picture), 2, PhaseForm.SIGN)
    peaks = correlate(machine, step, moved, picture, moved)
    assert peaks[5, 17] == pytest.approx(1, abs=2e-3) and np.sort(abs(peaks), None)[-2] < 2e-3


@each_kernel
@pytest.mark.parametrize("form", [PhaseForm.SUM, PhaseForm.SIGN, PhaseForm.ANGLE])
def test_silence_gives_what_the_form_makes_of_zero(machine, shape, axes, form):
    zeros = np.zeros(shape, np.float32)
    step = Correlation(Buffer.of(zeros), axes, form, 1e-12)
    found = correlate(machine, step, zeros, zeros, zeros)
    np.testing.assert_allclose(found, by_fft(step, zeros, zeros, zeros), atol=1e-6)


@each_kernel
@pytest.mark.parametrize(
    ("dtype", "scale"), [("float16", 2e-2), ("float16", 1e4), ("float32", 1e6)]
)
def test_matches_on_small_and_large_values_in_the_other_type(machine, shape, axes, dtype, scale):
    signals, other = noise(shape, dtype, scale), "float32" if dtype == "float16" else "float16"
    step = Correlation(Buffer.of(signals[0]), axes, epsilon=1e-12)
    assert error(machine, step, *signals, dtype=other) <= LIMITS["float16"]


@each_kernel
@each_type
def test_huge_values_stay_finite_and_a_nan_stays_in_its_signal(machine, shape, axes, dtype):
    signals = np.sign(noise(shape, dtype)) * np.array(65504 if dtype == "float16" else 1e30, dtype)
    signals[:, 0] = abs(signals[:, 0])
    signals[1, 1].flat[4] = np.nan
    step = Correlation(Buffer.of(signals[0]), axes, PhaseForm.FLOOR, 1e-8, 99, times_values=True)
    found = correlate(machine, step, *signals)
    assert np.isnan(found[1]).all() and np.isfinite(found[::2]).all()


@pytest.mark.parametrize(
    ("dtype", "shape", "axes", "reason"),
    [
        ("float16", (2, 256, 64), 1, None),
        ("float16", (1, 128, 128), 2, None),
        ("float16", (1, 129, 8), 2, "does not fit an SM"),
        ("float32", (1, 64, 64), 2, None),
        ("float32", (1, 65, 64), 2, "does not fit an SM"),
        ("float16", (16384,), 1, None),
        ("float32", (16384,), 1, "not a product of two up to 64"),
        ("float16", (32, 4093), 1, "over 512"),
        ("float16", (32, 509), 1, None),
        ("float32", (32, 509), 1, "over 256"),
        ("float16", (4, 509), 1, "too few"),
        ("float16", (2, 4), 1, "too few"),
    ],
)
def test_the_stated_limits(dtype, shape, axes, reason):
    found = correlation_obstacle(Correlation(Buffer(dtype, shape), axes))
    assert reason in found if reason else found is None


@pytest.mark.parametrize("sm", [87, 110])
def test_compiles_for_the_boards_and_spills_only_where_it_says(tmp_path, sm):
    if reason := obstacle(sm):
        pytest.skip(reason)
    most_spilled = {
        Correlation(Buffer("float16", (512, 64)), 1, PhaseForm.SUM, times_values=True): 0,
        Correlation(Buffer("float16", (8, 64, 64)), 2, PhaseForm.ANGLE, absolute=True): 0,
        Correlation(Buffer("float16", (8, 16384))): 400,
        Correlation(Buffer("float32", (32, 256))): 100,
    }
    jobs = [(correlation_launch(step, step.signal), sm) for step in most_spilled]
    for binary, most in zip(compile_kernels(jobs), most_spilled.values(), strict=True):
        (tmp_path / "kernel.cubin").write_bytes(binary.cubin)
        command = [TOOLS / "cuobjdump", "-res-usage", tmp_path / "kernel.cubin"]
        usage = subprocess.check_output(command, text=True)
        assert int(re.search(r"STACK:(\d+)", usage)[1]) <= most, usage
        assert binary.shared_bytes <= 99 * 1024
