import subprocess
import sys
from collections import Counter

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx.reference import ReferenceEvaluator

from edgebio.bundle.selftest import relative_error
from edgebio.graph.edit import Builder
from edgebio.graph.precision.activations import channel_peaks
from edgebio.graph.precision.block_list import fp32_block_list
from edgebio.graph.precision.equalise import equalise
from edgebio.graph.precision.fp16 import to_fp16
from edgebio.graph.precision.int8 import measured_tensors, to_int8
from edgebio.graph.precision.integer import CPU_RUNTIME, integer_kernels
from edgebio.graph.precision.layers import quantisable_layers
from edgebio.graph.precision.scales import clip_limits
from edgebio.graph.session import (
    arm_form,
    cpu_form,
    open_arm,
    open_integer,
    open_rounded,
    open_session,
)
from tests.graph.precision_models import feeds, parse, residual_network, run, tensors

IMAGES = feeds((1, 3, 16, 16), 9)


def quantised(model, samples, spared=(), *, half=True):
    model = to_fp16(model, fp32_block_list(model, samples)) if half else model
    model = onnx.shape_inference.infer_shapes(model)
    layers = [layer for layer in quantisable_layers(model) if layer.name not in spared]
    limits = clip_limits(model, measured_tensors(layers), samples, "minmax", 100)
    result = to_int8(model, layers, limits)
    onnx.checker.check_model(result, full_check=True)
    return result


def for_runtime(model, runtime):
    """With None, as format 1 stored it."""
    notes = {entry.key: entry.value for entry in model.metadata_props} | {CPU_RUNTIME: runtime}
    copy = onnx.ModelProto.FromString(model.SerializeToString())
    onnx.helper.set_model_props(copy, {key: value for key, value in notes.items() if value})
    return copy


def test_pairs_follow_tensorrt_rules():
    model = quantised(residual_network(), IMAGES)
    values = tensors(model)
    for node in model.graph.node:
        if node.op_type == "QuantizeLinear":
            source, scale, zero = (values[name] for name in node.input)
            assert scale.dtype == source.dtype == onnx.TensorProto.FLOAT16
            assert zero.dtype == onnx.TensorProto.INT8
            assert not zero.const_value.numpy().any()
            assert tuple(scale.shape) == (source.shape[:1] if source.is_initializer() else ())
    kinds = {
        n: [value.producer().op_type for value in values[n].producer().inputs]
        for n in ("join", "sum")
    }
    assert kinds == {"join": ["DequantizeLinear", "Conv"], "sum": ["Conv", "DequantizeLinear"]}


def test_the_cpu_gets_integer_kernels_throughout():
    model = integer_kernels(quantised(residual_network(), IMAGES))
    kinds = Counter(node.op_type for node in model.graph.node)
    assert (kinds["QLinearConv"], kinds["QLinearAdd"], kinds["MatMulIntegerToFloat"]) == (6, 1, 1)
    assert (kinds["Conv"], kinds["Gemm"], kinds["QuantizeLinear"]) == (0, 0, 2)


def test_serving_on_a_cpu_does_not_import_onnx_ir():
    code = "import sys, edgebio.graph.precision.integer; sys.exit('onnx_ir' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


NAMES = ["stem", "first", "second", "projection", "depthwise", "pointwise"]


@settings(max_examples=15)
@given(st.integers(0, 99), st.sets(st.sampled_from(NAMES)))
def test_any_mix_of_layers_stays_near_fp32(seed, spared):
    model = residual_network(seed)
    int8, exact = quantised(model, IMAGES[1:], spared), run(model)(IMAGES[0])
    assert 0 < relative_error(open_rounded(int8)(IMAGES[0]), exact) < 0.03
    for runtime in ("openvino", "onnxruntime", None):
        assert 0 < relative_error(open_integer(for_runtime(int8, runtime))(IMAGES[0]), exact) < 0.03


@pytest.mark.parametrize("runtime", ["openvino", "onnxruntime", None])
def test_no_cpu_overflows_on_the_largest_products(runtime):
    graph = Builder()
    graph.op("Conv", graph.op("Relu", "x"), np.ones((16, 64, 1, 1)), name="y")
    model = graph.model({"x": (1, 64, 4, 4)}, {"y": (1, 16, 4, 4)})
    ones = {"x": np.ones((1, 64, 4, 4), np.float32)}
    int8 = for_runtime(quantised(model, [ones]), runtime)
    for opener in (open_integer, open_arm):
        np.testing.assert_allclose(opener(int8)(ones)["y"], 64, rtol=0.01)


def test_openvino_computes_what_its_pairs_mean():
    form, runtime = cpu_form(for_runtime(quantised(residual_network(), IMAGES), "openvino"))
    model = onnx.load_from_string(form)
    [expected] = ReferenceEvaluator(model).run(None, IMAGES[0])
    assert relative_error(open_session(form, 1, runtime)(IMAGES[0]), {"y": expected}) < 2e-3
    rounded = {n.output[0] for n in model.graph.node if n.op_type == "DequantizeLinear"}
    in_float = [n for n in model.graph.node if n.op_type == "Conv" and n.input[1] not in rounded]
    assert [node.output[0] for node in in_float] == ["stem", "depthwise"]


def arm_and_reference(model, samples):
    """The form for Arm with its output, and what ONNX's own evaluator makes of OpenVINO's form."""
    int8 = for_runtime(quantised(model, samples, half=False), "openvino")
    [expected] = ReferenceEvaluator(onnx.load_from_string(cpu_form(int8)[0])).run(None, samples[0])
    kinds = Counter(node.op_type for node in onnx.load_from_string(arm_form(int8)).graph.node)
    return kinds, open_arm(int8)(samples[0])["y"], expected


@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize("rectified", [False, True])
@pytest.mark.parametrize(
    ("size", "kernel", "settings", "kind"),
    [
        ((5, 6), (1, 1), {}, "MatMulIntegerToFloat"),
        ((7,), (1,), {}, "MatMulIntegerToFloat"),
        ((5, 6), (5, 6), {}, "MatMulIntegerToFloat"),
        ((5, 6), (1, 1), {"strides": [2, 2]}, "ConvInteger"),
        ((3, 3), (1, 1), {"strides": [2, 2], "pads": [1] * 4}, "ConvInteger"),
        ((5, 6), (1, 1), {"group": 2}, "ConvInteger"),
        ((3, 3), (3, 3), {"pads": [1] * 4}, "ConvInteger"),
        ((3, 3), (3, 3), {"auto_pad": "SAME_UPPER"}, "ConvInteger"),
        ((5, 6), (3, 2), {"dilations": [2, 1], "pads": [0, 1, 2, 0]}, "ConvInteger"),
        ((7,), (3,), {"pads": [1, 0]}, "ConvInteger"),
    ],
)
def test_a_convolution_for_arm_has_openvinos_sums(size, kernel, settings, kind, rectified, bias):
    rng, graph = np.random.default_rng(0), Builder()
    weight = rng.normal(size=(16, 8 // settings.get("group", 1), *kernel))
    maps = graph.op("Relu", "x") if rectified else "x"
    summed = graph.op("Conv", maps, weight, *[rng.normal(size=16)] * bias, **settings)
    graph.op("PRelu", summed, rng.normal(0, 2, (16, *[1] * len(size))), name="y")
    model = graph.model({"x": (2, 8, *size)}, {"y": [None] * (2 + len(size))})
    kinds, found, expected = arm_and_reference(model, feeds((2, 8, *size), 2))
    assert (kinds[kind], kinds["Conv"], kinds["DequantizeLinear"]) == (1, 0, 0)
    np.testing.assert_allclose(found, expected, atol=1e-4, rtol=1e-5)


@pytest.mark.parametrize("layer", ["Gemm", "MatMul", "transposed", "stacked"])
def test_a_matrix_product_for_arm_has_openvinos_sums(layer):
    rng, graph = np.random.default_rng(0), Builder()
    weight, addend = rng.normal(size=(16, 8)) * np.logspace(-3, 1, 8), rng.normal(size=(4, 1))
    if layer == "transposed":
        graph.op("Gemm", graph.op("Transpose", "x"), weight.T, transA=1, transB=1, name="y")
    elif layer == "Gemm":
        graph.op("Gemm", "x", weight, addend, name="y")
    else:
        graph.op("MatMul", "x", weight[None] if layer == "stacked" else weight, name="y")
    model = graph.model({"x": (4, 16)}, {"y": (1, 4, 8) if layer == "stacked" else (4, 8)})
    kinds, found, expected = arm_and_reference(model, feeds((4, 16), 2))
    assert kinds["MatMulIntegerToFloat"] == (layer != "stacked")
    np.testing.assert_allclose(found, expected, atol=1e-4, rtol=1e-5)


def test_a_residual_network_for_arm_leaves_in_float_only_what_openvino_does():
    kinds, found, expected = arm_and_reference(residual_network(), IMAGES)
    assert (kinds["Conv"], kinds["ConvInteger"], kinds["MatMulIntegerToFloat"]) == (2, 2, 3)
    assert relative_error({"y": found}, {"y": expected}) < 2e-3


@pytest.mark.parametrize("rows", [1, 2])
def test_a_product_with_a_flattened_map_becomes_a_convolution(rows):
    rng, graph = np.random.default_rng(0), Builder()
    features = graph.op("Flatten", graph.op("Conv", "x", rng.normal(size=(8, 3, 5, 7))))
    graph.op("Gemm", features, rng.normal(size=(6, 960)), rng.normal(size=6), transB=1, name="y")
    model, samples = (
        graph.model({"x": (rows, 3, 16, 16)}, {"y": (rows, 6)}),
        feeds((rows, 3, 16, 16), 2),
    )
    form, runtime = cpu_form(for_runtime(quantised(model, samples, half=False), "openvino"))
    assert ("Gemm" in {n.op_type for n in onnx.load_from_string(form).graph.node}) == (rows > 1)
    assert relative_error(open_session(form, 1, runtime)(samples[0]), run(model)(samples[0])) < 0.03


@given(
    st.integers(0, 99), st.sampled_from(["Relu", "PRelu", "Sigmoid"]), st.sampled_from([1, 2, 8])
)
def test_equalising_keeps_the_function_and_evens_the_channels(seed, activation, groups):
    rng, graph = np.random.default_rng(seed), Builder()
    loudness = np.logspace(-1, 0, 8).reshape(8, 1, 1, 1)
    first = graph.op("Conv", "x", rng.normal(size=(8, 3, 3, 3)) * loudness, rng.normal(0, 0.1, 8))
    slopes = [rng.normal(size=(8, 1, 1))] if activation == "PRelu" else []
    between = graph.op(activation, first, *slopes, name="between")
    graph.op("Conv", between, rng.normal(size=(8, 8 // groups, 1, 1)), group=groups, name="y")
    model = graph.model({"x": (1, 3, 16, 16)}, {"y": (1, 8, 14, 14)})
    even = equalise(model, IMAGES)
    assert relative_error(run(even)(IMAGES[0]), run(model)(IMAGES[0])) < 1e-5
    [before], [after] = (channel_peaks(each, IMAGES, {"between": 4}) for each in (model, even))
    assert after.max() <= before.max() * 1.0001
    if activation == "Sigmoid" or groups == 2:
        assert even == model
    else:
        assert after.min() / after.max() > (0.999 if groups == 8 else before.min() / before.max())


@pytest.mark.parametrize("bias", [(), (8,), (4, 8), (3, 4, 8), None])
@pytest.mark.parametrize("kind", ["Gemm", "MatMul", "transposed"])
def test_integer_products_equal_onnx_reference(kind, bias):
    rng, graph = np.random.default_rng(0), Builder()
    weight = rng.normal(size=(16, 8)) * np.logspace(-3, 1, 8)
    if kind == "transposed":
        product = graph.op("Gemm", graph.op("Transpose", "x"), weight.T, transA=1, transB=1)
    else:
        product = graph.op(kind, "x", weight)
    added = product if bias is None else graph.op("Add", rng.normal(size=bias), product)
    graph.op("Neg", added, name="y")
    model = graph.model({"x": (4, 16)}, {"y": np.broadcast_shapes((4, 8), bias or ())})
    [inputs] = feeds((4, 16), 1)
    int8 = quantised(model, [inputs], half=False)
    [expected] = ReferenceEvaluator(int8).run(None, inputs)
    for opened in (open_integer(for_runtime(int8, None)), open_rounded(int8)):
        np.testing.assert_allclose(opened(inputs)["y"], expected, atol=1e-4, rtol=1e-4)
    assert 0 < relative_error(open_integer(int8)(inputs), {"y": expected}) < 0.03


def test_faint_and_dead_channels_keep_a_scale_with_a_reciprocal():
    graph = Builder()
    graph.op("MatMul", "x", np.ones((16, 3)) * [0, 1e-7, 1], name="y")
    int8 = quantised(graph.model({"x": (4, 16)}, {"y": (4, 3)}), feeds((4, 16), 2))
    scales = [value for name, value in tensors(int8).items() if name.endswith("/scale")]
    assert [scale.dtype for scale in scales] == [onnx.TensorProto.FLOAT16] * 2
    for scale in (scale.const_value.numpy() for scale in scales):
        assert (scale >= np.finfo(np.float16).tiny).all() and np.isfinite(
            np.reciprocal(scale)
        ).all()
    assert np.isfinite(open_integer(int8)(feeds((4, 16), 1)[0])["y"]).all()


def test_only_weights_are_on_the_allow_list():
    graph, matrix = Builder(), np.eye(16)
    rows = graph.op("MatMul", "x", matrix, name="weights")
    for scope in ("block0/poc/", "fft/dft/"):
        rows = graph.op("MatMul", rows, matrix, name=f"{scope}product")
    graph.op("MatMul", rows, "x", name="y")
    model = graph.model({"x": (16, 16)}, {"y": (16, 16)})
    assert [layer.name for layer in quantisable_layers(model)] == ["weights"]


def test_methods_against_numpy():
    model = parse("y = Relu(x)", "float[50000] x", "float[50000] y")
    samples = feeds((50_000,), 4)
    samples[0]["x"][0] = 20
    values = np.concatenate([sample["x"] for sample in samples])

    def limit(method):
        return clip_limits(model, ["y"], samples, method, 99)["y"]

    assert limit("minmax") == 20
    assert limit("percentile") == pytest.approx(np.percentile(values[values > 0], 99), abs=0.03)
    assert 2 < limit("entropy") < 8


@pytest.mark.parametrize("half", [False, True])
def test_a_dead_channel_keeps_its_bias_in_a_1d_convolution(half):
    graph = Builder()
    weight = np.ones((2, 4, 2)) * np.reshape([0, 1], (2, 1, 1))
    graph.op("Conv", "x", weight, [7.0, 1.0], pads=[0, 1], name="y")
    model, samples = graph.model({"x": (1, 4, 16)}, {"y": (1, 2, 16)}), feeds((1, 4, 16), 2)
    found = open_integer(quantised(model, samples, half=half))(samples[0])
    np.testing.assert_allclose(found["y"], run(model)(samples[0])["y"], atol=0.15)


@pytest.mark.parametrize(
    ("inputs", "outputs", "groups", "allowed"),
    [(3, 6, 1, True), (8, 8, 8, True), (8, 16, 2, True), (2, 64, 2, False), (8, 12, 2, False)],
)
def test_a_grouped_convolution_is_quantised_only_as_tensorrt_allows(
    inputs, outputs, groups, allowed
):
    """The fourth case is CS-ViT's patch embedding, with one channel for each stream."""
    model = onnx.parser.parse_model(
        f"""<ir_version: 9, opset_import: ["": 19]>
        g (float[1,{inputs},4,4] x) => (float[1,{outputs},4,4] y)
        {{ y = Conv<group={groups}>(x, w) }}"""
    )
    weight = np.ones((outputs, inputs // groups, 1, 1), np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weight, "w"))
    assert bool(quantisable_layers(model)) == allowed
