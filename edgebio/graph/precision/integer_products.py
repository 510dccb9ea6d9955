"""OpenVINO's form of an INT8 graph in ONNX Runtime's operators, for a CPU with no OpenVINO.

Each layer sums the same integers and ends in float, so an Arm CPU follows an x86 one. The
operators of `integer.py` round each convolution's output as well, which SFace does not survive.
"""

import numpy as np
import onnx
import onnx_ir as ir

from edgebio.arrays import Array
from edgebio.graph.edit import (
    Splice,
    constant,
    operand,
    operands,
    producer,
    rewrite,
    sizes,
)

_RUNTIME = "com.microsoft"


def integer_products(pairs: onnx.ModelProto) -> onnx.ModelProto:
    """The result of `unsigned_pairs` with integer kernels where it has a pair on both operands."""
    model = rewrite(pairs, "integer", _lower)
    if any(node.domain == _RUNTIME for node in model.graph.node):
        model.opset_import.append(onnx.helper.make_opsetid(_RUNTIME, 1))
    return model


def _lower(splice: Splice) -> list[ir.Value] | None:
    layer = splice.node
    if layer.op_type == "PRelu":
        return [_rectify(splice, *operands(layer))]
    if layer.op_type not in ("Conv", "Gemm", "MatMul"):
        return None
    activation, weight = (producer(value, "DequantizeLinear") for value in layer.inputs[:2])
    if activation is None or weight is None:
        return None
    levels, scales = (np.asarray(constant(value)) for value in weight.inputs[:2])
    if layer.op_type == "Conv":
        return [_convolve(splice, activation, levels, scales)]
    if levels.ndim != 2:
        return None
    rows, matrix = operands(activation)[0], levels
    if layer.attributes.get_int("transA"):
        rows = splice.op("Transpose", rows, perm=[1, 0])
    if layer.attributes.get_int("transB"):
        matrix = levels.T
    product = _multiply(splice, activation, rows, matrix, scales)
    return [product if (addend := operand(layer, 2)) is None else splice.op("Add", product, addend)]


def _rectify(splice: Splice, maps: ir.Value, slopes: ir.Value) -> ir.Value:
    """ONNX Runtime's own PRelu takes several times as long as these four operators."""
    positive = splice.op("Relu", maps)
    return splice.op("Add", positive, splice.op("Mul", splice.op("Sub", maps, positive), slopes))


def _convolve(splice: Splice, activation: ir.Node, levels: Array, scales: Array) -> ir.Value:
    """As a matrix product where it is one, since only that kernel packs its weights once."""
    layer, (maps, step, zero) = splice.node, operands(activation)
    bias, matrix = operand(layer, 2), levels.reshape(len(levels), -1).T
    before, after = sizes(operands(layer)[0]), sizes(layer.outputs[0])
    plain = (
        all(before + after)
        and layer.attributes.get_int("group", 1) == 1
        and not any(layer.attributes.get_ints("pads", ()))
        and layer.attributes.get_string("auto_pad", "NOTSET") == "NOTSET"
    )
    if plain and levels.shape[2:] == before[2:]:
        rows = splice.op("Flatten", maps)
        return splice.reshape(_multiply(splice, activation, rows, matrix, scales, bias), *after)
    places = list(range(2, levels.ndim))
    if plain and set(levels.shape[2:]) == {1} and before[2:] == after[2:]:
        rows = splice.op("Transpose", maps, perm=[0, *places, 1])
        product = _multiply(splice, activation, rows, matrix, scales, bias)
        return splice.op("Transpose", product, perm=[0, places[-1], *(p - 1 for p in places)])
    # Its kernel takes only unsigned weights.
    unsigned = _exactly(splice, levels.view(np.uint8) ^ np.uint8(128))
    settings = {name: attribute.value for name, attribute in layer.attributes.items()}
    origin = _exactly(splice, np.array(128, np.uint8))
    sums = splice.op("ConvInteger", maps, unsigned, zero, origin, **settings)
    by_channel = (-1, *[1] * len(places))
    steps = (scales * np.asarray(constant(step))).reshape(by_channel)
    scaled = splice.op("Mul", splice.op("Cast", sums, to=ir.DataType.FLOAT), steps)
    return scaled if bias is None else splice.op("Add", scaled, splice.reshape(bias, *by_channel))


def _multiply(
    splice: Splice,
    activation: ir.Node,
    rows: ir.Value,
    levels: Array,
    scales: Array,
    bias: ir.Value | None = None,
) -> ir.Value:
    """`rows` are the activation's bytes in any order, and `levels` has a column for each output."""
    _, step, zero = operands(activation)
    weights = _exactly(splice, np.ascontiguousarray(levels))
    product = splice.op("MatMulIntegerToFloat", rows, weights, step, scales, zero, None, bias)
    splice.nodes[-1].domain = _RUNTIME
    return product


def _exactly(splice: Splice, array: Array) -> ir.Value:
    """A constant of the array's own type, which an operand would not keep."""
    return splice.op("Constant", value=ir.tensor(array))
