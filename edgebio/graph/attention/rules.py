"""ONNX Script's pattern rewriting, from the canonical graph's stages to whole blocks."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import onnx_ir as ir
from onnxscript.rewriter import pattern

from edgebio.graph.attention.canonical import MAX_VALUES
from edgebio.graph.attention.correlation import Correlation, correlation, two_dimensional
from edgebio.graph.attention.stages import DOMAIN, Fourier, Mismatch, Product, Stage, Weighting
from edgebio.graph.attention.weighting import Attention, attention, without_values
from edgebio.graph.edit import IR_VERSION, sizes


def _named(op: Any, kind: str, name: str, *inputs: Any) -> Any:
    return getattr(op, kind)(*inputs, _domain=DOMAIN, _outputs=[name])


def _two_transforms(op: Any, x: Any) -> Any:
    return _named(op, "Fourier", "outer", _named(op, "Fourier", "inner", x))


def _correlation(op: Any, q: Any, k: Any) -> Any:
    spectra = _named(op, "Fourier", "left", q), _named(op, "Fourier", "right", k)
    return _named(op, "Fourier", "inverse", _named(op, "Product", "product", *spectra))


def _of_one_spectrum(op: Any, x: Any) -> Any:
    """q and k are the same tensor, or are packed in one."""
    both = _named(op, "Fourier", "left", x)
    return _named(op, "Fourier", "inverse", _named(op, "Product", "product", both, both))


def _attention(op: Any, q: Any, k: Any, v: Any) -> Any:
    return _named(op, "Weighting", "weighting", _named(op, "Correlation", "found", q, k), v)


def _with_softmax(op: Any, q: Any, k: Any, v: Any) -> Any:
    scores = _named(op, "Softmax", "softmax", _named(op, "Correlation", "found", q, k))
    return _named(op, "Weighting", "weighting", scores, v)


class Matches:
    """What became of each product of two spectra: a block, or the cause of a near miss."""

    def __init__(self, stages: Sequence[Stage]) -> None:
        self._stages = list(stages)
        self._causes: dict[Stage, str] = {}
        self._values: dict[Stage, ir.Value] = {}
        nodes = []
        for stage in stages:
            inputs = [self._values[source] for source in stage.inputs]
            nodes.append(ir.node(type(stage).__name__, inputs, domain=DOMAIN))
            self._hold(nodes[-1].outputs[0], stage)
        ends = [value for value in self._values.values() if not value.uses()]
        graph = ir.Graph([], ends, nodes=nodes, opset_imports={DOMAIN: 1})
        self._rule_set(
            (_two_transforms, lambda outer, inner, **_: two_dimensional(outer, inner)),
        ).apply_to_model(ir.Model(graph, ir_version=IR_VERSION))
        # Only now, or the first half of a two-dimensional inverse would be taken for all of it.
        self._rule_set(
            (_correlation, _correlate),
            (_of_one_spectrum, _correlate),
            (_attention, _attend),
            (_with_softmax, _attend),
        ).apply_to_model(ir.Model(graph, ir_version=IR_VERSION))

    @property
    def candidates(self) -> list[tuple[Product, Correlation | None]]:
        """Each cross-spectrum in the model's order, once for each correlation that it feeds."""
        correlations = [stage for stage in self._stages if isinstance(stage, Correlation)]
        pairs: list[tuple[Product, Correlation | None]] = []
        for stage in self._stages:
            if type(stage) is Product:
                pairs += [(stage, c) for c in correlations if c.product is stage] or [(stage, None)]
        return pairs

    def block(self, product: Product, found: Correlation | None) -> Attention:
        """The largest block that holds this correlation and all the uses of its scores."""
        blocks = [s for s in self._stages if isinstance(s, Attention) and s.correlation is found]
        if found and not found.matrix:
            for end in reversed(found.inverse.ends):
                try:
                    blocks.append(without_values(found, *end))
                except Mismatch as cause:
                    self._causes[product] = str(cause)
        for block in blocks:
            assert block.correlation.inverse.node is not None
            if not _escapes(block.correlation.inverse.node, block.result):
                return block
        if blocks:
            raise Mismatch("its scores are also used outside it")
        raise Mismatch(self._causes.get(product) or self._last_step(product, bool(found)))

    def _last_step(self, product: Product, correlated: bool) -> str:
        after: list[Stage] = [product]
        for stage in self._stages:
            if not isinstance(stage, Weighting) and any(s in after for s in stage.inputs):
                after.append(stage)
        missing = "a product with the values" if correlated else "an inverse transform"
        if node := next((stage.lost_at for stage in reversed(after) if stage.lost_at), None):
            if any(math.prod(sizes(value)) > MAX_VALUES for value in node.outputs):
                return f"node {node.name} gives more values than the limit of {MAX_VALUES:,}"
            return f"node {node.name} ({node.op_type}) comes before {missing}"
        return f"it does not end in {missing}"

    def _rule_set(self, *rules: tuple[Callable[..., Any], Callable[..., Stage]]) -> Any:
        # A spectrum may have other readers, so nothing is removed.
        return pattern.RewriteRuleSet(
            [
                pattern.RewriteRule(target, self._replacement(combine), remove_nodes=False)
                for target, combine in rules
            ]
        )

    def _replacement(self, combine: Callable[..., Stage]) -> Callable[..., Any]:
        def replace(op: Any, **bound: ir.Value) -> Any:
            matched = {name: value.meta["stage"] for name, value in bound.items()}
            try:
                stage = combine(**matched)
            except Mismatch as cause:
                if "product" in matched or "found" in matched:
                    self._causes[matched.get("product") or matched["found"].product] = str(cause)
                return None
            inputs = [self._values[source] for source in stage.inputs]
            self._stages.append(stage)
            return self._hold(getattr(op, type(stage).__name__)(*inputs, _domain=DOMAIN), stage)

        return replace

    def _hold(self, value: ir.Value, stage: Stage) -> ir.Value:
        value.meta["stage"], self._values[stage] = stage, value
        return value


def _correlate(inverse: Fourier, product: Product, left: Fourier, **rest: Any) -> Correlation:
    return correlation(inverse, product, [left, rest.get("right", left)])


def _attend(found: Correlation, weighting: Weighting, **rest: Any) -> Attention:
    return attention(found, rest.get("softmax"), weighting)


def _escapes(start: ir.Node, end: ir.Value) -> bool:
    """Whether any output of the model depends on `start` other than through `end`."""
    seen, waiting = {end}, list(start.outputs)
    while waiting:
        if (value := waiting.pop()) not in seen:
            seen.add(value)
            readers = value.consumers()
            if value.is_graph_output() or any(node.graph is not start.graph for node in readers):
                return True
            waiting += [output for node in readers for output in node.outputs]
    return False
