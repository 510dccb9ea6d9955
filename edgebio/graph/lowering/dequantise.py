"""Turn weights that were quantised only to shrink a file back into floats."""

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator


def dequantise_weights(model: onnx.ModelProto) -> onnx.ModelProto:
    """Fold each constant `DequantizeLinear`, in place, unless the activations are quantised too.

    Weights in blocks are always folded, since opset 20 has no such thing.
    """
    graph = model.graph
    stored = {tensor.name: tensor for tensor in graph.initializer}
    computes_in_integers = any(node.op_type == "QuantizeLinear" for node in graph.node)
    opsets = {opset.domain: opset.version for opset in model.opset_import}
    # ONNX's evaluator knows this operator from opset 19, which reads every earlier form.
    opsets[""] = max(opsets.get("", 0), 19)
    folded = []
    for node in graph.node:
        if node.op_type != "DequantizeLinear" or not stored.keys() >= set(filter(None, node.input)):
            continue
        blocks = any(
            a.name == "block_size" and helper.get_attribute_value(a) for a in node.attribute
        )
        if blocks or not computes_in_integers:
            given = {name: numpy_helper.to_array(stored[name]) for name in filter(None, node.input)}
            [weights] = ReferenceEvaluator(node, opsets=opsets).run(None, given)
            folded.append((node, numpy_helper.from_array(np.asarray(weights), node.output[0])))
    for node, tensor in folded:
        graph.node.remove(node)
        graph.initializer.append(tensor)
    return model
