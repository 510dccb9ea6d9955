"""Each network in the runtime that `graph.cpu_runtime` gives it, beside the other one."""

import os
from collections.abc import Iterator
from functools import partial

from benchmarks.subjects import published, subject
from benchmarks.timing import Row, race
from edgebio.bundle.folder import Bundle
from edgebio.bundle.manifest import DETECTOR, LIVENESS, MODEL, Precision
from edgebio.bundle.selftest import load_cases
from edgebio.graph.openvino_session import has_openvino
from edgebio.graph.precision.fallback import load_graph
from edgebio.graph.precision.unsigned_pairs import unsigned_pairs
from edgebio.graph.session import open_graph, open_session


def rows() -> Iterator[Row]:
    if not (os.environ.get("EDGEBIO_TEST_DATA") and has_openvino()):
        yield Row("The choice of runtime", "", "", note="needs EDGEBIO_TEST_DATA and OpenVINO")
        return
    sface, base = Bundle.open(published("sface")), Bundle.open(subject("cs-vit", "base").bundle)
    for name, bundle in (("SFace", sface), ("CS-ViT base", base)):
        yield _row(name, bundle, MODEL, "fp32")
        yield _row(name, bundle, MODEL, "int8")
    yield _row("MiniFASNetV2", sface, LIVENESS, "fp32")
    yield _row("YuNet", sface, DETECTOR, "fp32")


def _row(name: str, bundle: Bundle, network: str, precision: Precision) -> Row:
    chosen = bundle.graph(network, precision).cpu_runtime
    other = "onnxruntime" if chosen == "openvino" else "openvino"
    runs = {chosen: open_graph(bundle, network, precision)}
    if (precision, other) == ("int8", "openvino"):
        form = unsigned_pairs(load_graph(bundle, network, precision))
        runs[other] = open_session(form.SerializeToString(), runtime=other)
    else:
        runs[other] = open_graph(bundle, network, precision, runtime=other)
    inputs, _ = load_cases(bundle, network)[0]
    times = race({runtime: partial(run, inputs) for runtime, run in runs.items()})
    return Row(f"{name}, {precision.upper()}, in {chosen}", other, "never slower", *times.values())
