"""Run a graph of standard operators on the CPU."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING

from edgebio.bundle.folder import Bundle
from edgebio.bundle.manifest import CpuRuntime, Graph, Precision
from edgebio.bundle.selftest import Inference, Tensors
from edgebio.graph.openvino_session import has_openvino, open_openvino

if TYPE_CHECKING:
    from onnx import ModelProto


def open_session(
    model: Path | bytes, threads: int | None = None, runtime: CpuRuntime = "onnxruntime"
) -> Inference:
    """A function from named inputs to named outputs. Threads default to `OMP_NUM_THREADS`.

    ONNX Runtime runs any graph, and stands in for OpenVINO where that is not to be had.
    """
    threads = threads or int(os.environ.get("OMP_NUM_THREADS") or 0)
    if runtime == "openvino" and has_openvino():
        return open_openvino(model, threads)
    # Imported late: it aborts on some Orins, where the TensorRT path must not load it.
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4
    # Q/DQ pairs mean what they say: `integer.py` alone decides where integer kernels go.
    options.add_session_config_entry("session.disable_quant_qdq", "1")
    session = onnxruntime.InferenceSession(
        str(model) if isinstance(model, Path) else model,
        options,
        providers=["CPUExecutionProvider"],
        # Its fused operator takes several times as long as the two that it replaces.
        disabled_optimizers=["SkipLayerNormFusion"],
    )
    names = [output.name for output in session.get_outputs()]

    def run(inputs: Tensors) -> Tensors:
        return dict(zip(names, session.run(names, dict(inputs)), strict=True))

    return run


def open_rounded(model: "ModelProto", threads: int | None = None) -> Inference:
    """An FP16 or INT8 graph with a GPU's rounding."""
    from edgebio.graph.precision.rounding import force_rounding

    return open_session(force_rounding(model).SerializeToString(), threads)


def cpu_form(model: "ModelProto") -> tuple[bytes, CpuRuntime]:
    """An INT8 graph as a CPU serves it, with FP32 between its layers, and the runtime for that."""
    from edgebio.graph.precision.integer import cpu_runtime, integer_kernels

    if cpu_runtime(model) == "openvino":
        from edgebio.graph.precision.unsigned_pairs import unsigned_pairs

        return unsigned_pairs(model).SerializeToString(), "openvino"
    return integer_kernels(model).SerializeToString(), "onnxruntime"


def open_integer(model: "ModelProto", threads: int | None = None) -> Inference:
    """An INT8 graph in its `cpu_form`."""
    content, runtime = cpu_form(model)
    return open_session(content, threads, runtime)


def arm_form(model: "ModelProto") -> bytes | None:
    """For ONNX Runtime, the sums of a `cpu_form` that is OpenVINO's. Any other runs on Arm too."""
    from edgebio.graph.precision.integer import cpu_runtime
    from edgebio.graph.precision.integer_products import integer_products
    from edgebio.graph.precision.unsigned_pairs import unsigned_pairs

    if cpu_runtime(model) != "openvino":
        return None
    return integer_products(unsigned_pairs(model)).SerializeToString()


def open_arm(model: "ModelProto", threads: int | None = None) -> Inference:
    """An INT8 graph in the form that an Arm CPU serves, on this CPU."""
    return open_session(arm_form(model) or cpu_form(model)[0], threads)


def runtime_for(graph: Graph, wanted: CpuRuntime | None = None) -> CpuRuntime:
    """The runtime that is `wanted`, or else the graph's fastest, as far as this machine has it."""
    return (wanted or graph.cpu_runtime) if has_openvino() else "onnxruntime"


def open_graph(
    bundle: Bundle,
    network: str,
    precision: Precision,
    threads: int | None = None,
    runtime: CpuRuntime | None = None,
) -> Inference:
    """One of a bundle's portable graphs as a CPU serves it, by default in its fastest runtime."""
    graph = bundle.graph(network, precision)
    runtime = runtime_for(graph, runtime)
    # With no form for this runtime, the other one's runs in float and means the same.
    file = graph.integer_file(runtime) or graph.cpu_file or graph.file
    # In a cold start, checking the file's hash takes as long as this import.
    with ThreadPoolExecutor(1) as pool:
        checking = pool.submit(bundle.path, file)
        import onnxruntime  # noqa: F401
    path = checking.result()
    if precision == "fp32" or graph.cpu_file:
        return open_session(path, threads, runtime)
    # Imported late, since it takes longer than all the rest of a cold start.
    import onnx

    model = onnx.load_from_string(path.read_bytes())
    return (open_integer if precision == "int8" else open_rounded)(model, threads)
