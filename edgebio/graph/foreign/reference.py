"""Seeded inputs for a foreign model, and the outputs of its untouched ONNX graph."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
from onnx.reference import ReferenceEvaluator

from edgebio.arrays import Array
from edgebio.bundle.manifest import Tensor
from edgebio.bundle.selftest import Inference, Tensors
from edgebio.graph.edit import Splice, rewrite
from edgebio.graph.foreign.samples import read_samples
from edgebio.graph.session import open_session

CASES = 3


def seeded_inputs(
    inputs: Sequence[Tensor], samples: Path | None, count: int = CASES
) -> list[Tensors]:
    """Uniform noise in 0..1, or over the samples' range.

    Samples may be pictures of people, so only each input's least and greatest value is taken.
    """
    feeds = read_samples(samples, inputs) if samples else []
    random = np.random.default_rng(0)

    def draw(tensor: Tensor) -> list[Array]:
        low = min((feed[tensor.name].min().item() for feed in feeds), default=0)
        high = max((feed[tensor.name].max().item() for feed in feeds), default=1)
        size = (count, *tensor.shape)
        if np.dtype(tensor.dtype).kind == "f":
            noise: Array = random.uniform(low, high, size).astype(np.float32)
        else:
            noise = random.integers(int(low), int(high), size, endpoint=True)
        return [np.asarray(case, tensor.dtype) for case in noise]

    drawn = {tensor.name: draw(tensor) for tensor in inputs}
    return [{name: cases[index] for name, cases in drawn.items()} for index in range(count)]


def run_original(model: onnx.ModelProto) -> Inference:
    """The model in ONNX Runtime, or in ONNX's own evaluator if that lacks its opset or a type."""
    try:
        return open_session(rewrite(model, "exact", _in_double).SerializeToString())
    except ModuleNotFoundError:
        raise
    except Exception:
        evaluator = ReferenceEvaluator(model)
    names = [output.name for output in model.graph.output]
    return lambda inputs: dict(zip(names, evaluator.run(None, dict(inputs)), strict=True))


def _in_double(splice: Splice) -> list[ir.Value] | None:
    """ONNX Runtime's float32 DFT is off by 5e-4 at length 4,093, and by more beyond."""
    node = splice.node
    if node.op_type != "DFT":
        return None
    wide = splice.op("Cast", node.inputs[0], to=ir.DataType.DOUBLE)
    return [splice.op("CastLike", splice.copy(node, wide, *node.inputs[1:]), node.inputs[0])]
