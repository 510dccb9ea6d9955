"""Which runtime a CPU runs a graph in. `python -m benchmarks runtimes` times the choice."""

import onnx

from edgebio.bundle.manifest import CpuRuntime
from edgebio.graph.openvino_session import has_openvino

_CONVOLUTIONAL = frozenset(
    """Add AveragePool BatchNormalization Cast Clip Concat Conv DequantizeLinear Div Expand Flatten
    Gemm GlobalAveragePool HardSigmoid HardSwish Identity LeakyRelu MatMul Max MaxPool Mul Pad PRelu
    QuantizeLinear ReduceL2 ReduceMean Relu Reshape Sigmoid Squeeze Sub Unsqueeze""".split()  # noqa: SIM905
)


def fp32_runtime(model: onnx.ModelProto) -> CpuRuntime:
    """ONNX Runtime cannot fuse a PRelu, which then takes as long as the convolution before it."""
    return "openvino" if _is_convolutional(model, "PRelu") else "onnxruntime"


def int8_runtime(model: onnx.ModelProto) -> CpuRuntime:
    """OpenVINO's integer convolutions can end in float. Its form is gated, so it must run here."""
    return "openvino" if _is_convolutional(model) and has_openvino() else "onnxruntime"


def _is_convolutional(model: onnx.ModelProto, *having: str) -> bool:
    return {"Conv", *having} <= {node.op_type for node in model.graph.node} <= _CONVOLUTIONAL
