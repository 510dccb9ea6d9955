import numpy as np
import pytest

from edgebio.kernels.compiler import compile_kernels
from edgebio.kernels.launch import Buffer
from edgebio.kernels.phase import PhaseForm
from edgebio.kernels.poc import dft_table, poc_launch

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

    launch = poc_launch(Buffer.of(qkv), Buffer("float32", expected.shape), 30.0, form)
    (found,) = machine.run([launch], [qkv, dft_table(length).astype(np.float32)])
    np.testing.assert_allclose(found, expected, atol=2e-5)


def test_a_launch_that_names_no_form_keeps_its_key_and_compiles():
    launch = poc_launch(
        Buffer("float16", (2, 3, 8, 32, 64)), Buffer("float16", (2, 256, 64)), 1e-12
    )
    assert launch.key == "attention-18bec717dd26"
    assert compile_kernels([(launch, 87)])[0].entry == "attention"
