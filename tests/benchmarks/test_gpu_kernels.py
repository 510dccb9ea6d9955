import numpy as np
import pytest
import torch

from benchmarks.gpu_kernels import CORRELATIONS, StockCorrelation, portable_traffic
from edgebio.bundle.selftest import relative_error
from edgebio.kernels.correlation import (
    Correlation,
    correlation_launch,
    correlation_table,
    fused_bytes,
    portable_bytes,
)
from edgebio.kernels.interpret import interpret
from edgebio.kernels.launch import Buffer


@pytest.mark.parametrize("step", CORRELATIONS, ids=["lines", "planes"])
def test_the_correlation_kernel_and_its_rival_agree(step):
    signals = np.random.default_rng(0).standard_normal((3, *step.signal.shape)).astype(np.float16)
    [ours] = interpret([correlation_launch(step, step.signal)], [*signals, correlation_table(step)])
    stock = StockCorrelation(step, half=True)(*torch.from_numpy(signals)).numpy()
    assert relative_error({"": np.float32(ours)}, {"": np.float32(stock)}) < 3e-3


@pytest.mark.parametrize(("shape", "axes"), [((2, 64), 1), ((2, 300), 1), ((2, 14, 20), 2)])
def test_the_rule_for_fusing_never_overstates_the_portable_graph(shape, axes):
    step = Correlation(Buffer("float16", shape), axes, epsilon=1e-6)
    assert fused_bytes(step) < portable_bytes(step) <= portable_traffic(step)[1]
