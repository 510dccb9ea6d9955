"""The ways in which a model reduces a cross-spectrum `c` to its phase, as a kernel's constants."""

from enum import IntEnum

TINY = 1e-37
"""A kernel takes a smaller `|c|²` for zero: a GPU flushes what FP32 cannot hold in full."""


class PhaseForm(IntEnum):
    """Launches in bundles store these numbers."""

    ROOT = 0
    """`c / sqrt(|c|² + epsilon)`"""
    SUM = 1
    """`c / (|c| + epsilon)`"""
    FLOOR = 2
    """`c / max(|c|, epsilon)`"""
    SIGN = 3
    """`sgn(c)`, which is 0 at zero and has no epsilon."""
    ANGLE = 4
    """`exp(1j * angle(c))`, which is 1 at zero and has no epsilon."""


def phase_constants(form: PhaseForm, epsilon: float, divisor: float) -> dict[str, int | float]:
    """`EPSILON` and `FORM` for a kernel whose cross-spectrum is the model's over `divisor`.

    `ROOT` is every kernel's default, and naming it would change the keys of stored launches.
    """
    if form == PhaseForm.ROOT:
        scaled = epsilon / divisor**2
    elif form == PhaseForm.SUM:
        scaled = epsilon / divisor
    elif form == PhaseForm.FLOOR:
        scaled = (epsilon / divisor) ** 2
    else:
        scaled = 0.0
    # Padded bins are zero, and with no epsilon their NaN would spread through every product.
    constants: dict[str, int | float] = {"EPSILON": max(scaled, TINY)}
    return constants if form == PhaseForm.ROOT else constants | {"FORM": form.value}
