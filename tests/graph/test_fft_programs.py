"""Users' programs match PyTorch, or are refused in one line with their true cause."""

import os

import numpy as np
import pytest
import torch
from torch import fft, nn
from torch.nn import functional

from edgebio.bundle.selftest import relative_error
from edgebio.calibration.calibrate import calibrate
from edgebio.errors import InputError
from edgebio.export.model import export
from edgebio.graph.foreign.load import load_foreign
from edgebio.graph.lowering.complex_functions import FUNCTIONS
from edgebio.graph.precision.fallback import load_graph
from edgebio.graph.precision.layers import quantisable_layers
from edgebio.graph.session import open_graph
from tests.graph.fft_programs import Program
from tests.graph.foreign_models import builds, kinds, noise, run

pytestmark = pytest.mark.filterwarnings("ignore:No complete tensor")


class Of(nn.Module):
    def __init__(self, function, **weights):
        super().__init__()
        self.function = function
        self.weights = nn.ParameterDict(weights)

    def forward(self, x):
        return self.function(x, **self.weights)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def save(folder, model, x):
    torch.export.save(torch.export.export(model.eval(), (x,)), folder / "m.pt2")
    return folder / "m.pt2"


def errors(graph, model, x):
    """Of each output, on an input that is none of the reference ones."""

    def array(z):
        return (torch.view_as_real(z.resolve_conj()) if z.is_complex() else z).detach().numpy()

    found, expected = run(graph, x=array(x)).values(), torch.utils._pytree.tree_leaves(model(x))
    return [relative_error({"": a}, {"": array(b)}) for a, b in zip(found, expected, strict=True)]


def matching(folder, model, x, limit=1e-5):
    graph, _ = load_foreign(save(folder, model, x))
    assert not {at: error for at, error in enumerate(errors(graph, model, x)) if error > limit}
    return graph


@pytest.mark.parametrize("seed", range(int(os.environ.get("EDGEBIO_FFT_PROGRAMS", 12))))
def test_a_random_program_matches_pytorch_or_is_refused_for_its_angle(tmp_path, seed, capfd):
    program = Program(seed)
    x = torch.rand(program.shape)
    try:
        graph, _ = load_foreign(save(tmp_path, program, x))
    except InputError as error:
        assert "angle" in dict(program.steps) and "takes the angle" in str(error), program.steps
        assert "\n" not in str(error) and not capfd.readouterr().err
    else:
        assert max(errors(graph, program, x)) < 1e-3, program.steps


def test_constants_made_in_forward_are_pytorchs_own(tmp_path):
    def constants(x):
        windows = [
            getattr(torch, f"{name}_window")(16, periodic)
            for name in ("hamming", "hann", "blackman", "bartlett", "kaiser")
            for periodic in (True, False)
        ]
        changed = torch.hamming_window(16)
        view = changed[4:8]
        before = x * changed
        view.mul_(x[0, :4])
        grids = fft.fftfreq(16, 0.5), fft.rfftfreq(30), torch.tensor([0.5] * 16).i0()
        shifted = fft.fft(x) * (2j * fft.fftfreq(16)).exp().conj()
        return *(x * c for c in (*windows, *grids, changed)), before, shifted

    assert builds(matching(tmp_path, Of(constants), torch.randn(1, 16)))


def test_real_tensors_are_padded_for_a_full_transform(tmp_path):
    def padded(x):
        return fft.fft2(x, s=(12, 12)), fft.fftn(x, (3, 9, 5)), fft.ifftn(x, (-1, 11), (0, 2))

    assert builds(matching(tmp_path, Of(padded), torch.randn(2, 8, 8)))


def test_every_function_of_a_complex_tensor(tmp_path):
    names = sorted(FUNCTIONS.keys() - {"pow", "eq", "ne"})

    def functions(z):
        powers = z**2, z**-1.5, z ** (1 + 1j), 2**z, z**z, z**z.real, z.abs() ** z
        loud = (40 * z).tanh(), (40 * z).sigmoid(), (1e-3 * z).expm1(), (1e-3 * z).asin()
        return *(getattr(torch, n)(z) for n in names), *powers, *loud, z == z.conj(), z != 0

    assert builds(matching(tmp_path, Of(functions), 2 * torch.randn(40, dtype=torch.cfloat), 2e-4))


def test_a_speech_model_goes_from_waveform_to_waveform(tmp_path):
    def enhance(x, gain):
        window, short = torch.hann_window(32), torch.hamming_window(20)
        spectrum = torch.stft(x, 32, 8, window=window, return_complex=True) * gain
        full = torch.stft(x[0], 32, 5, 20, short, onesided=False, return_complex=True)
        return (
            torch.istft(spectrum, 32, 8, window=window),
            torch.istft(spectrum, 32, window=window, normalized=True, length=100),
            torch.istft(spectrum, 32, 7, 32, torch.hamming_window(32), length=150),
            torch.istft(spectrum, 32, 8, window=torch.ones(32), center=False),
            torch.istft(full, 32, 5, 20, short, onesided=False),
            torch.istft(full * 1j, 32, 5, 20, short, return_complex=True),
        )

    with pytest.warns(UserWarning, match="padded with zeros"):
        assert builds(matching(tmp_path, Of(enhance, gain=torch.rand(17, 1)), torch.randn(2, 128)))


def test_fold_and_adding_at_constant_places(tmp_path):
    def folds(x):
        places = torch.tensor([0, 2, 2, -1, 0, 2, 1, 1, 3, 0, 0, 2])
        return (
            functional.fold(x, (4, 6), (2, 3)),
            functional.fold(x, (6, 8), (3, 2), dilation=(1, 3), padding=(1, 1), stride=2),
            functional.fold(x[0], (1, 67), (1, 12), stride=(1, 5)),
            torch.ones(5, 12).index_put((places,), x[0], accumulate=True),
        )

    assert builds(matching(tmp_path, Of(folds), torch.randn(2, 12, 12)))


@pytest.mark.parametrize("stock", [False, True], ids=["pt2", "onnx"])
def test_outputs_that_turn_on_a_flip_of_the_angle_are_refused(tmp_path, stock):
    model, x = Of(lambda x: fft.rfft2(x).angle()), torch.rand(1, 2, 30, 30)
    source = save(tmp_path, model, x)
    if stock:
        torch.onnx.export(model, (x,), source := tmp_path / "m.onnx", verbose=False)
    with pytest.raises(InputError, match=r"node \w*(angle|tan)\w* takes the angle of bins that"):
        load_foreign(source)


def test_an_angle_whose_flip_does_not_matter_is_exported(tmp_path):
    def layer(x, gain):
        spectrum = fft.rfft2(x)
        phase = spectrum.angle()
        return fft.irfft2(torch.polar(spectrum.abs() * gain, phase)), (spectrum + 1e-3j).angle()

    matching(tmp_path, Of(layer, gain=torch.rand(30, 16)), torch.rand(1, 2, 30, 30))


def test_a_refusal_is_one_line(tmp_path, cli):
    source = save(tmp_path, Of(lambda x: torch.linalg.eigvals(x).abs()), torch.rand(3, 3))
    done = cli("export", source, "--out", tmp_path / "bundle")
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (2, "", 1)


def test_weights_in_any_product_are_quantised(tmp_path):
    def products(x, groups, rows, modes):
        return (
            torch.einsum("bngi,gio->bngo", x, groups),
            torch.einsum("oi,...i", rows, x),
            torch.einsum("bngi,gij,bngj->bn", x, groups, x),
            rows @ x.mT,
            fft.irfft(torch.einsum("gom,bngm->bnom", modes, fft.rfft(x))),
        )

    weights = {"groups": torch.randn(4, 8, 8), "rows": torch.randn(6, 8)}
    model = Of(products, **weights, modes=torch.randn(4, 3, 5, dtype=torch.cfloat))
    graph = matching(tmp_path, model, x := torch.randn(1, 10, 4, 8))
    assert "Einsum" not in kinds(graph) and len(quantisable_layers(graph)) >= 7
    np.save(samples := tmp_path / "x.npy", noise(30, 10, 4, 8))
    bundle = export(tmp_path / "m.pt2", tmp_path / "bundle", samples=samples)
    assert calibrate(bundle, samples)["int8"].int8_share == 1
    found, exact = (open_graph(bundle, "model", p)({"x": x.numpy()}) for p in ("int8", "fp32"))
    assert 1e-3 < relative_error(found, exact) < 0.1
    assert builds(load_graph(bundle, "model", "int8"))


def tones(count):
    """Two tones as 16-bit audio, whose other bins lie 100 dB down."""
    pitch = 0.05 + 0.3 * torch.rand(count, 2, 1)
    return (0.4 * torch.sin(pitch * torch.arange(256)).sum(1) * 32767).round() / 32767


def by_convolution(x):
    basis = torch.view_as_real(fft.rfft(torch.diag(torch.hann_window(256)))).flatten(1).T
    return functional.conv1d(x[None], basis[:, None]).view(129, 2).square().sum(1).add(1e-12).log()


def spectrum_of(x):
    return fft.rfft(x * torch.hann_window(256))


@pytest.mark.parametrize(
    ("function", "given"),
    [
        (lambda x: spectrum_of(x).abs().clamp(min=1e-7).log(), False),
        (lambda x: (spectrum_of(x).abs() ** 2 @ torch.eye(129).cumsum(1).flip(0)).log10(), False),
        (lambda x: spectrum_of(x) / (spectrum_of(x).abs() + 1e-3), False),
        (by_convolution, False),
        (lambda x: (300 * spectrum_of(x).real).tanh(), True),
    ],
    ids=["log", "filter bank", "division", "convolution", "seen only on samples"],
)
def test_fp16_holds_on_faint_bins(tmp_path, function, given):
    model, waves = Of(function), tones(12)
    np.save(samples := tmp_path / "x.npy", waves)
    source = save(tmp_path, model, waves[:1])
    bundle = export(source, tmp_path / "bundle", samples=samples if given else None)
    half, exact = (open_graph(bundle, "model", precision) for precision in ("fp16", "fp32"))
    for wave in waves.numpy():
        assert relative_error(half({"x": wave[None]}), exact({"x": wave[None]})) < 0.0225


def test_nothing_to_quantise_is_no_failure(tmp_path, cli):
    np.save(samples := tmp_path / "x.npy", tones(12))
    export(save(tmp_path, Of(spectrum_of), tones(1)), tmp_path / "bundle", samples=samples)
    done = cli("calibrate", tmp_path / "bundle", samples)
    assert done.returncode == 0 and "no INT8 graph to make" in done.stderr
    assert "passed" in done.stdout and "int8" not in done.stdout
