"""What a graph's tensors hold while it runs on samples. Memory does not grow with their number."""

from collections.abc import Collection, Iterable, Mapping

import numpy as np
import onnx
import onnx_ir as ir

from edgebio.arrays import Array
from edgebio.bundle.selftest import Inference, Tensors
from edgebio.graph.edit import Builder, initializer, serialise
from edgebio.graph.session import open_session

BINS = 1024


def peaks(
    model: onnx.ModelProto, samples: Iterable[Tensors], names: Collection[str]
) -> dict[str, float]:
    """The largest magnitude that each named tensor reaches."""
    if not names:
        return {}
    run, highest = _open_magnitudes(model, dict.fromkeys(names, ())), np.zeros(len(names))
    for sample in samples:
        highest = np.maximum(highest, list(run(sample).values()))
    return dict(zip(names, highest.tolist(), strict=True))


def channel_peaks(
    model: onnx.ModelProto, samples: Iterable[Tensors], ranks: Mapping[str, int]
) -> list[Array]:
    """The same for each channel of some tensors, which are named with their ranks."""
    run = _open_magnitudes(model, {name: (0, *range(2, rank)) for name, rank in ranks.items()})
    return [
        np.max(found, axis=0) for found in zip(*(run(s).values() for s in samples), strict=True)
    ]


def histograms(
    model: onnx.ModelProto, samples: Iterable[Tensors], limits: Mapping[str, float]
) -> dict[str, Array]:
    """Counts of each tensor's magnitudes in `BINS` equal bins up to its limit, less the zeros."""
    run = _open_magnitudes(model, dict.fromkeys(limits))
    counts = {name: np.zeros(BINS, np.int64) for name in limits}
    for sample in samples:
        for name, values in zip(limits, run(sample).values(), strict=True):
            bins = (values.ravel() * np.float32(BINS / (limits[name] or 1))).astype(np.intp)
            counts[name] += np.bincount(bins.clip(0, BINS - 1, out=bins), minlength=BINS)
            counts[name][0] -= np.count_nonzero(values == 0)
    return counts


def _open_magnitudes(
    model: onnx.ModelProto, axes: Mapping[str, tuple[int, ...] | None]
) -> Inference:
    """The model with the named tensors' magnitudes as its outputs.

    One that has axes gives only its peak along those, and no axes mean all.
    """
    parsed, builder = ir.from_proto(model), Builder("magnitudes/")
    values = ir.convenience.create_value_mapping(parsed.graph, include_subgraphs=False)
    outputs = []
    for name, reduced in axes.items():
        outputs.append(builder.op("Abs", values[name]))
        if reduced is not None:
            along = [initializer(f"magnitudes/{name}", np.array(reduced))] if reduced else []
            outputs[-1] = builder.op("ReduceMax", outputs[-1], *along, keepdims=0)
    parsed.graph.extend(builder.nodes)
    parsed.graph.outputs[:] = outputs
    return open_session(serialise(parsed).SerializeToString())
