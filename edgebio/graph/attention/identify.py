"""Tell which function a formula is, by its values over thirty decades of its argument."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from edgebio.arrays import Array
from edgebio.graph.attention.formulas import Formula
from edgebio.graph.attention.stages import Mismatch
from edgebio.kernels.phase import PhaseForm

_CLOSE = 1e-5
"""A model's constants, such as pi, are float32."""

_SIZES = np.logspace(-15, 15, 601)
_TERMS = 3
"""Of a probed matrix product. With one, the product of the magnitudes would pass for |c|."""


class Phase(NamedTuple):
    """`gain * form(c)`, where `c` is `conj(q) * k` or, if `reversed`, its conjugate."""

    form: PhaseForm
    epsilon: float
    gain: float
    reversed: bool


def linear_gain(real: Formula, imag: Formula | None = None, *, of_real: bool) -> float | None:
    """The real number by which formulas multiply their real or complex argument, if they do."""
    probe = _SIZES * _directions(len(_SIZES))
    probe = probe.real if of_real else probe
    ratios = (real(probe) + 1j * (imag(probe) if imag else 0)) / probe
    gain = float(ratios[-1].real)
    return gain if gain and math.isfinite(gain) and _near(ratios / gain, 1) else None


def identify_phase(step: Callable[[Array, Array], Array], terms: int) -> Phase:
    """`step` takes the spectra of q and k, as probes x summed terms, to a complex number each."""
    shape = len(_SIZES), min(terms, _TERMS)
    q, k = np.sqrt(_SIZES)[:, None] * _directions(2, *shape)
    q *= np.random.default_rng(1).uniform(0.5, 2, shape)
    k *= (_SIZES / abs((q.conj() * k).sum(axis=1)))[:, None]
    cross, found = (q.conj() * k).sum(axis=1), step(q, k).ravel()
    for is_reversed in (False, True):
        if (size := _size_beside(found, cross.conj() if is_reversed else cross)) is not None:
            break
    else:
        plain = (q * k).sum(axis=1)
        if any(_size_beside(found, other) is not None for other in (plain, plain.conj())):
            raise Mismatch("neither spectrum is conjugated, or both are")
        raise Mismatch("what goes into the inverse transform has not the cross-spectrum's phase")
    gain = float(size[-1])
    if _near(size / _SIZES, gain / _SIZES[-1], gain / _SIZES[-1]):
        raise Mismatch("the cross-spectrum is not reduced to its phase")
    if _near(size, gain, gain):
        at_zero = step(q[:1] * 0, k[:1] * 0).item()
        form = PhaseForm.ANGLE if _near(at_zero, gain, gain) else PhaseForm.SIGN
        return Phase(form, 0.0, gain, is_reversed)
    return Phase(*_with_epsilon(size / gain), gain, is_reversed)


def identify_readout(scores: Formula, gain: float, *, of_real: bool) -> tuple[bool, float]:
    """Whether it is `abs` or else `.real`, and times what, for scores that it gets times `gain`."""
    # The inverse transform of numbers no larger than one is no larger than one.
    probe = np.logspace(-4, 0, 201) * _directions(201)
    probe = probe.real if of_real else probe
    found = scores(probe * gain)
    for absolute, expected in ((False, probe.real), (True, abs(probe))):
        scale = float(found @ expected / (expected @ expected)) if found.size > 1 else 0.0
        if scale and _near(found, scale * expected, scale):
            return absolute, scale
    raise Mismatch("the scores are neither the real part nor the magnitude of the correlation")


def _with_epsilon(size: Array) -> tuple[PhaseForm, float]:
    """Each form's epsilon is read off where the size is nearest a half, and tried everywhere."""
    knee = abs(size - 0.5).argmin()
    at, share = _SIZES[knee], size[knee]
    with np.errstate(all="ignore"):
        root, added, floor = at**2 * (1 / share**2 - 1), at * (1 / share - 1), at / share
        divisors = {
            (PhaseForm.ROOT, root): np.sqrt(_SIZES**2 + root),
            (PhaseForm.SUM, added): _SIZES + added,
            (PhaseForm.FLOOR, floor): np.maximum(_SIZES, floor),
        }
        for (form, epsilon), divisor in divisors.items():
            if epsilon > 0 and _near(size, _SIZES / divisor):
                return form, float(epsilon)
    raise Mismatch(
        "the cross-spectrum is divided by something other than its magnitude and one epsilon"
    )


def _size_beside(found: Array, cross: Array) -> Array | None:
    """The real factor from the phase of `cross` to `found`, if there is one."""
    with np.errstate(all="ignore"):
        size = found / (cross / abs(cross))
    aligned = np.isfinite(size).all() and (abs(size.imag) <= _CLOSE * abs(size)).all()
    return size.real if aligned and size.real[-1] else None


def _directions(*shape: int) -> Array:
    return np.exp(2j * np.pi * np.random.default_rng(0).random(shape))


def _near(found: Array | complex, expected: Array | float, scale: float = 1.0) -> bool:
    return bool(np.all(np.abs(found - expected) <= _CLOSE * abs(scale)))
