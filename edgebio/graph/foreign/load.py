"""Turn a user's own model into a static FP32 graph that TensorRT can build."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import onnx

from edgebio.bundle.manifest import Tensor
from edgebio.bundle.selftest import TOLERANCE, Case, Inference, Tensors, relative_error
from edgebio.errors import InputError
from edgebio.graph.attention.blocks import Found, NearMiss, found_in, set_found
from edgebio.graph.foreign.onnx_file import read_onnx, with_outputs
from edgebio.graph.foreign.phase import check_phases, onnx_phases, probe_count
from edgebio.graph.foreign.reference import run_original, seeded_inputs
from edgebio.graph.foreign.refusal import refusing
from edgebio.graph.foreign.samples import some_samples
from edgebio.graph.lowering.batch_norm import refuse_training
from edgebio.graph.lowering.float32 import HALVES, to_float32
from edgebio.graph.lowering.prepare import prepare
from edgebio.graph.lowering.shapes import ShapeRule, Shapes, dimensions, interface
from edgebio.graph.lowering.supported import check_buildable
from edgebio.graph.session import open_session

_JUDGED_SAMPLES = 64
_SIZED_BY_DATA = {"NonZero", "NonMaxSuppression", "Range", "ConstantOfShape"}


def load_foreign(
    source: Path,
    shapes: Shapes | ShapeRule | None = None,
    samples: Path | None = None,
    faces: Callable[[Sequence[Tensor]], list[Tensors]] | None = None,
    output: str = "",
) -> tuple[onnx.ModelProto, list[Case]]:
    """The prepared graph of an `.onnx` or `.pt2`, and what the original gives for seeded inputs.

    `faces` makes other inputs for the model. With `output`, the model ends at that tensor.
    """
    open_original: Callable[[], Inference]
    phases: Inference
    if source.suffix.lower() == ".pt2":
        from edgebio.graph.foreign.pt2 import Program

        program = Program(source, shapes or {}, output)
        inputs, convert, open_original = program.inputs, program.to_onnx, lambda: program.run
        phases = program.phases
    elif source.suffix.lower() == ".onnx":
        original = read_onnx(source, shapes or {})
        original = with_outputs(original, [output]) if output else original
        refuse_training(original)
        with refusing(f"{source} is not a valid model", "Check --shape, or export it again"):
            # Half-precision rounding is no part of the function, and would fail an FP32 check.
            original = to_float32(original, HALVES)
        inputs = interface(original.graph.input)
        convert, open_original = lambda: original, lambda: run_original(original)
        phases = onnx_phases(original)
    else:
        raise InputError(
            f"{source}: only .onnx and .pt2 models are read, since PyTorch's other files are "
            "pickles that can run code. Use torch.export.save or torch.onnx.export"
        )
    if not inputs:
        raise InputError(f"{source} takes no input. Export the model with its inputs")
    feeds = faces(inputs) if faces else seeded_inputs(inputs, samples)
    with refusing(f"{source} cannot be converted", "Check --shape, or rewrite that step"):
        model = prepare(given := convert())
        check_buildable(model)
        # Restamping a newer opset can leave a type that the operator did not yet take.
        converted = open_session(model.SerializeToString())
    with refusing(f"{source} does not run", "Check --shape and --samples"):
        run = open_original()
        cases = [(_as_float32(feed), _as_float32(run(feed))) for feed in feeds]
        if blocks := found_in(model).blocks:
            typical = some_samples(samples, inputs, _JUDGED_SAMPLES) if samples else []
            real = [(_as_float32(feed), _as_float32(run(feed))) for feed in typical]
            if plain := _more_faithful(given, found_in(model), converted, [*cases, *real]):
                model, converted = plain, open_session(plain.SerializeToString())
    _resolve_outputs(model, cases)
    if blocks and not all(_holds(converted, case) for case in cases):
        raise InputError(
            f"rounding decides the result of {source}, most likely by the phase of a bin that is "
            f"zero at {blocks[0].name}, as after a LayerNorm along the transform's axis. Give q "
            "and k a bias, or the phase a larger epsilon"
        )
    if _takes_angles(model):
        probes = seeded_inputs(inputs, samples, probe_count(inputs))
        with refusing(f"{source} does not run", "Check --shape and --samples"):
            check_phases(lambda feed: converted(_as_float32(feed)), run, phases, probes)
    return model, cases


def _more_faithful(
    given: onnx.ModelProto, found: Found, rewritten: Inference, cases: Sequence[Case]
) -> onnx.ModelProto | None:
    """The graph with its attention left as written, if that holds on a case that `rewritten` fails.

    A case that both fail has a phase that rounding decides, and says nothing about either.
    """
    if not (failed := [case for case in cases if not _holds(rewritten, case)]):
        return None
    plain = prepare(given, attention=False)
    run = open_session(plain.SerializeToString())
    if not any(_holds(run, case) for case in failed):
        return None
    cause = "with its attention rewritten, the model does not give the original's outputs"
    undone = (NearMiss(block.name, cause) for block in found.blocks)
    return set_found(plain, Found((), (*undone, *found.near_misses)))


def _holds(run: Inference, case: Case) -> bool:
    return relative_error(run(case[0]), case[1]) <= TOLERANCE["fp32"]


def _takes_angles(model: onnx.ModelProto) -> bool:
    """Whether a function with a branch cut, or the sign that chooses its side, meets a spectrum."""
    nodes = model.graph.node
    return any(n.op_type in ("Atan", "Less") for n in nodes) and any(
        "/dft/" in n.name for n in nodes
    )


def _as_float32(tensors: Tensors) -> Tensors:
    arrays = {name: np.asarray(value) for name, value in tensors.items()}
    return {n: a.astype(np.float32) if a.dtype.kind == "f" else a for n, a in arrays.items()}


def _resolve_outputs(model: onnx.ModelProto, cases: list[Case]) -> None:
    """Check the reference outputs, and take from them the shapes that inference missed."""
    selects = any(node.op_type in _SIZED_BY_DATA for node in model.graph.node)
    for output in model.graph.output:
        found = [outputs[output.name] for _, outputs in cases]
        unknown = str in map(type, dimensions(output))
        if (unknown and selects) or len({array.shape for array in found}) > 1:
            raise InputError(
                f"the shape of output {output.name} depends on the data, and an engine needs a "
                "fixed one. Move the step that selects results out of the model"
            )
        if not np.isfinite(found).all():
            raise InputError(
                f"the model's own output {output.name} is not finite on test inputs. "
                "Give their range with --samples, or add an epsilon where it divides"
            )
        kind = output.type.tensor_type.elem_type
        output.type.CopyFrom(onnx.helper.make_tensor_type_proto(kind, found[0].shape))
