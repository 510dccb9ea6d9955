import numpy as np
import pytest

from edgebio.kernels.launch import Buffer
from edgebio.kernels.phase import PhaseForm
from edgebio.kernels.poc import Heads, Scores, poc_launch, poc_tables

FORMULAS = {
    PhaseForm.ROOT: lambda c, e: c / np.sqrt(abs(c) ** 2 + e),
    PhaseForm.SUM: lambda c, e: c / (abs(c) + e),
    PhaseForm.FLOOR: lambda c, e: c / np.maximum(abs(c), e),
    PhaseForm.SIGN: lambda c, e: c / np.where(c == 0, 1, abs(c)),
    PhaseForm.ANGLE: lambda c, e: np.exp(1j * np.angle(c + 0.0)),
}


@pytest.mark.parametrize("form", PhaseForm)
def test_attention_takes_each_form(machine, form):
    """The epsilon is as large as a bin, so that the forms differ. One head has no keys."""
    length = 9 if form % 2 else 20
    qkv = np.random.default_rng(0).standard_normal((2, 3, 1, 8, length)).astype(np.float32)
    qkv[1, 1] = 0
    q, k, v = qkv.astype(np.float64).swapaxes(0, 1)
    cross = np.fft.fft(q).conj().swapaxes(-1, -2) @ np.fft.fft(k)
    expected = (v @ np.fft.ifft(FORMULAS[form](cross, 30.0)).real)[:, 0]

    heads = Heads.dense(Buffer.of(qkv[:, 0]))
    launch = poc_launch(heads, heads, heads, heads, Scores(form, 30.0))
    (found,) = machine.run([launch], [*qkv.swapaxes(0, 1), *poc_tables(heads, heads)])
    np.testing.assert_allclose(found[:, 0], expected, atol=2e-5)
