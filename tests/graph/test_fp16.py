import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx.reference import ReferenceEvaluator

from edgebio.bundle.folder import Bundle
from edgebio.bundle.selftest import relative_error
from edgebio.graph.precision.block_list import fp32_block_list
from edgebio.graph.precision.fallback import load_graph, shortest_prefix
from edgebio.graph.precision.fp16 import to_fp16
from edgebio.graph.session import open_graph, open_rounded
from tests.graph.precision_models import feeds, foreign_bundle, parse, perceptron, run, tensors

HALF, FLOAT = onnx.TensorProto.FLOAT16, onnx.TensorProto.FLOAT


def with_block_list(model, samples):
    half = to_fp16(model, fp32_block_list(model, samples))
    onnx.checker.check_model(half, full_check=True)
    return half


@given(st.lists(st.sampled_from(["Add", "Sub", "Mul", "Max"]), min_size=1, max_size=6), st.data())
def test_forced_rounding_is_numpy_float16_arithmetic(kinds, data):
    names = ["x", *(f"t{index}" for index in range(len(kinds) - 1)), "y"]
    body = " ".join(
        f"{names[i + 1]} = {kind}({names[i]}, {data.draw(st.sampled_from(names[: i + 1]))})"
        for i, kind in enumerate(kinds)
    )
    half = to_fp16(parse(body), data.draw(st.sets(st.sampled_from(names))))
    onnx.checker.check_model(half, full_check=True)
    [inputs] = feeds((4, 16), 1, data.draw(st.sampled_from([1e-3, 1, 300])))
    with np.errstate(all="ignore"):
        [expected] = ReferenceEvaluator(half).run(None, inputs)
    known = ~np.isnan(expected)
    np.testing.assert_array_equal(open_rounded(half)(inputs)["y"][known], expected[known])


@pytest.mark.parametrize("scale", [1e-6, 1e-3, 1, 1e3, 1e6])
def test_a_magnitude_holds_at_any_scale(scale):
    model = parse(
        "tiny = Constant<value_float = 1e-20>() other = Relu(x) "
        "a = Mul(x, x) b = Mul(other, other) power = Add(a, b) floor = Add(power, tiny) "
        "size = Sqrt(floor) y = Div(x, size)"
    )
    [inputs] = feeds((4, 16), 1, scale)
    inputs["x"][0] = 0
    exact = run(model)(inputs)
    assert relative_error(open_rounded(with_block_list(model, [inputs]))(inputs), exact) < 2e-3
    assert relative_error(open_rounded(to_fp16(model, ()))(inputs), exact) == np.inf


def test_a_cross_spectrum_holds_on_inputs_louder_than_the_samples():
    model = parse(
        "t = Tanh(x) a = Mul(x, t) b = Abs(x) p = Mul(a, b) c = Neg(p) s = Mul(c, c) y = Sqrt(s)"
    )
    [loud] = feeds((4, 16), 1, 1000)
    assert (
        relative_error(
            open_rounded(with_block_list(model, feeds((4, 16), 2)))(loud), run(model)(loud)
        )
        < 2e-3
    )


def test_an_epsilon_survives_on_an_input_that_no_sample_showed():
    model = parse(
        "tiny = Constant<value_float = 1e-12>() shape = Constant<value_ints = [4, 16]>() "
        "size = ReduceL2(x) floor = Clip(size, tiny) wide = Expand(floor, shape) y = Div(x, wide)"
    )
    rounded = open_rounded(with_block_list(model, feeds((4, 16), 2)))
    assert not rounded({"x": np.zeros((4, 16), np.float32)})["y"].any()


@pytest.mark.parametrize("gain", [1e6, 1e-7])
def test_a_model_built_to_overflow_or_underflow_is_repaired(tmp_path, gain):
    graph = perceptron(1, gain)
    for tensor in graph.graph.initializer[1:2]:
        tensor.raw_data = bytes(len(tensor.raw_data))
    *seen, unseen = feeds((1, 32), 4)
    exact = run(graph)(unseen)
    assert relative_error(open_rounded(to_fp16(graph, ()))(unseen), exact) > 0.3
    bundle = foreign_bundle(tmp_path / "bundle", graph, seen)
    assert relative_error(open_graph(bundle, "model", "fp16")(unseen), exact) < 2e-3


def test_a_cancellation_within_range_is_found_by_sensitivity(tmp_path):
    model = parse(
        "big = Constant<value_float = 2000.0>() bent = Tanh(x) up = Add(bent, big) "
        "down = Sub(up, big) y = Sin(down)"
    )
    *seen, unseen = feeds((4, 16), 3)
    exact = run(model)(unseen)
    assert relative_error(open_rounded(with_block_list(model, seen))(unseen), exact) > 0.1
    bundle = foreign_bundle(tmp_path / "bundle", model, seen)
    assert relative_error(open_graph(bundle, "model", "fp16")(unseen), exact) < 2e-3
    graph = tensors(load_graph(bundle, "model", "fp16"))
    assert (graph["up"].dtype, graph["bent"].dtype) == (FLOAT, HALF)


@pytest.mark.parametrize(
    "body",
    [
        "n = Neg(x) s = Constant<value_floats = [1.0, 1.0]>() y = Resize(n, , s)",
        "n = Neg(x) i = Cast<to = 7>(n) f = Cast<to = 1>(i) z = Sub(f, f) y = Add(z, n)",
        "n = Neg(x) s = Shape(n) z = ConstantOfShape(s) c = Less(n, z) y = Where(c, n, x)",
        "n = Neg(x) h = Cast<to = 10>(n) r = Relu(h) y = Cast<to = 1>(r)",
        "n = Neg(x) k = Constant<value_ints = [16]>() y, order = TopK(n, k)",
        "n = Neg(x) top = ReduceMax<keepdims = 0>(n) c = Equal(top, top) y = If(c) <"
        "then_branch = a() => (float[4, 16] t) { t = Abs(n) },"
        "else_branch = b() => (float[4, 16] e) { e = Relu(n) }>",
    ],
)
def test_operators_with_fixed_types_stay_valid(body):
    model, [inputs] = parse(body), feeds((4, 16), 1)
    half = with_block_list(model, [inputs])
    assert tensors(half)["n"].dtype == HALF or "If" in body
    assert relative_error(open_rounded(half)(inputs), run(model)(inputs)) < 1e-3


def test_a_cs_vit_has_fp16_products_and_fp32_norms(cs_vit_bundle):
    half = load_graph(Bundle.open(cs_vit_bundle), "model", "fp16")
    graph, types = tensors(half), {}
    for node in half.graph.node:
        types.setdefault(node.op_type, set()).add(graph[node.output[0]].dtype)
    assert types["Gemm"] == types["Conv"] == {HALF}
    assert types["LayerNormalization"] == types["Sqrt"] == types["Div"] == {FLOAT}
    assert graph["crops"].dtype == graph["embedding"].dtype == FLOAT


@given(st.integers(0, 60), st.integers(1, 70))
def test_the_shortest_passing_prefix_is_found(most, needed):
    found = shortest_prefix(
        list(range(60)), most, lambda start: start if len(start) >= needed else None
    )
    assert found == (list(range(needed)) if needed <= most else None)


@pytest.mark.parametrize(
    ("node", "gates", "dtype"),
    [
        ("r = Celu(n)", 0, FLOAT),
        ("i = IsInf(n) r = Where(i, x, n)", 0, FLOAT),
        ("r = Gemm<alpha = 0.5, transB = 1>(n, n)", 0, FLOAT),
        ("r = Gemm<beta = 2.0, transB = 1>(n, n, one)", 0, FLOAT),
        ("r = Gemm<transB = 1>(n, n, one)", 0, HALF),
        ("s = Unsqueeze(n, axis) r = RNN<hidden_size = 16>(s, w, w)", 1, FLOAT),
        ("s = Unsqueeze(n, axis) r = GRU<hidden_size = 16>(s, w, w)", 3, FLOAT),
        ("s = Unsqueeze(n, axis) r = LSTM<hidden_size = 16>(s, w, w)", 4, FLOAT),
    ],
)
def test_what_tensorrt_10_3_parses_only_in_fp32_stays_there(node, gates, dtype):
    model = parse(
        "one = Constant<value_floats = [1.0]>() axis = Constant<value_ints = [1]>() "
        f"n = Neg(x) {node} y = ReduceMax<keepdims = 0>(r)",
        outputs="float y",
    )
    weight = np.ones((1, 16 * gates, 16), np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weight, "w"))
    values = tensors(to_fp16(model, ()))
    assert values["n"].dtype == HALF
    assert values.get("i", values["r"]).producer().inputs[0].dtype == dtype
