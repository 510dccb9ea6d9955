import numpy as np
import pytest

from edgebio.errors import InputError
from edgebio.graph.foreign.load import load_foreign
from tests.graph.foreign_models import builds, noise, run, saved

UNIT = """g (float[1,3,{side},{side}] x) => (float[1,3,{side},{side}] y) {{
    n = BatchNormalization<epsilon=2e-5{spatial}>(x, g, b, m, v)  y = PRelu(n, slope) }}"""


@pytest.mark.parametrize(
    ("opset", "spatial", "side", "by_channel"),
    [
        (8, ", spatial=0", 8, True),
        (8, ", spatial=0", 3, True),
        (13, "", 8, True),
        (13, "", 3, False),
    ],
)
def test_mxnets_batch_norm_and_prelu(tmp_path, opset, spatial, side, by_channel):
    g, b, m, v, slope = np.abs(noise(5, 3))
    text = UNIT.format(side=side, spatial=spatial)
    model, _ = load_foreign(saved(tmp_path, text, opset, g=g, b=b, m=m, v=v, slope=slope))
    x, channel = 3 * noise(1, 3, side, side), np.s_[:, None, None]
    normal = (x - m[channel]) / np.sqrt(v + 2e-5)[channel] * g[channel] + b[channel]
    expected = np.where(normal < 0, normal * (slope[channel] if by_channel else slope), normal)
    np.testing.assert_allclose(run(model, x=x)["y"], expected, atol=1e-5)
    assert side == 3 or builds(model)


def test_what_cannot_be_raised_says_so_without_cpp(tmp_path):
    statistics = dict(zip("gbmv", np.abs(noise(4, 3, 8, 8)), strict=True))
    text = UNIT.format(side=8, spatial=", spatial=0")
    with pytest.raises(InputError, match=r"opset 8 cannot be raised.*spatial") as refusal:
        load_foreign(saved(tmp_path, text, 8, **statistics, slope=noise(1)))
    assert not any(word in str(refusal.value) for word in ("--shape", "Assertion", ".h:"))
