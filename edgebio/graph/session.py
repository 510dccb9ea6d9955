"""Run a graph of standard operators in ONNX Runtime on the CPU."""

import os
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from edgebio.bundle.folder import Bundle
from edgebio.bundle.manifest import Precision
from edgebio.bundle.selftest import Inference, Tensors

if TYPE_CHECKING:
    from onnx import ModelProto


def open_session(model: Path | bytes, threads: int | None = None) -> Inference:
    """A function from named inputs to named outputs. Threads default to `OMP_NUM_THREADS`."""
    # Imported late: it aborts on some Orins, where the TensorRT path must not load it.
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads or int(os.environ.get("OMP_NUM_THREADS") or 0)
    options.log_severity_level = 4
    # Q/DQ pairs mean what they say: `integer.py` alone decides where integer kernels go.
    options.add_session_config_entry("session.disable_quant_qdq", "1")
    session = onnxruntime.InferenceSession(
        str(model) if isinstance(model, Path) else model,
        options,
        providers=["CPUExecutionProvider"],
    )
    names = [output.name for output in session.get_outputs()]

    def run(inputs: Tensors) -> Tensors:
        return dict(zip(names, session.run(names, dict(inputs)), strict=True))

    return run


def open_rounded(model: "ModelProto", threads: int | None = None) -> Inference:
    """An FP16 or INT8 graph with a GPU's rounding."""
    from edgebio.graph.precision.rounding import force_rounding

    return open_session(force_rounding(model).SerializeToString(), threads)


def open_integer(model: "ModelProto", threads: int | None = None) -> Inference:
    """An INT8 graph as a CPU serves it: integer kernels, and FP32 between them."""
    from edgebio.graph.precision.integer import integer_kernels

    return open_session(integer_kernels(model, unsigned=_saturates()).SerializeToString(), threads)


def open_graph(
    bundle: Bundle, network: str, precision: Precision, threads: int | None = None
) -> Inference:
    """One of a bundle's portable graphs, as a CPU serves it."""
    faster = bundle.manifest.networks[network].cpu_file if precision == "fp32" else None
    # In a cold start, checking the file's hash takes as long as this import.
    with ThreadPoolExecutor(1) as pool:
        checking = pool.submit(bundle.path, faster or bundle.graph(network, precision).file)
        import onnxruntime  # noqa: F401
    path = checking.result()
    if precision == "fp32":
        return open_session(path, threads)
    # Imported late, so that a cold start in FP32 does not pay for it.
    import onnx

    model = onnx.load_from_string(path.read_bytes())
    return (open_integer if precision == "int8" else open_rounded)(model, threads)


@cache
def _saturates() -> bool:
    """Whether this CPU sums uint8 x int8 products in 16 bits, as x86 does without VNNI."""
    import numpy as np
    import onnx

    model = onnx.parser.parse_model(
        '<ir_version: 9, opset_import: ["": 20]> '
        "probe(uint8[4, 64] a, int8[64, 64] b) => (int32[4, 64] c) { c = MatMulInteger(a, b) }"
    )
    largest = {"a": np.full((4, 64), 255, np.uint8), "b": np.full((64, 64), 127, np.int8)}
    return bool((open_session(model.SerializeToString(), 1)(largest)["c"] != 64 * 255 * 127).any())
