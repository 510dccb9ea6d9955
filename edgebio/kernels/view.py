"""The launches that find and judge a face on a GPU. They are the same for every model."""

import hashlib
import io
import math
import struct
from functools import cache

import msgspec
import numpy as np
from msgspec.structs import astuple

from edgebio.arrays import Array
from edgebio.bundle.folder import Bundle, Draft
from edgebio.errors import MissingError
from edgebio.kernels.compiler import compile_kernels
from edgebio.kernels.launch import Buffer, Launch, power_of_two
from edgebio.kernels.preprocess import FRAME, Placed, plain_launch
from edgebio.kernels.store import has_kernel, put_kernels
from edgebio.recipes import Record
from edgebio.vision.detect import SIDE, STRIDES, shrunk_size
from edgebio.vision.face_input import Colour, FaceInput
from edgebio.vision.quality import THUMBNAIL
from edgebio.vision.refine import CELLS, NETWORK_FILE, PATCH
from edgebio.vision.view import SCENE

SHRUNK = struct.Struct("<4i")
"""After `FRAME`: the rows and columns to shrink it to, and the taps down and across."""

MOST_FACES = 127

PUPIL_CHANNELS = 32
"""What the pupil network's layers are padded to, and its first one to half of."""

_SHRINK_PIXELS = 1024
_INEXACT_SHRINK = "detect.shrink"
"""The kernel in bundles of release 0.2.0. It divides approximately, and so may start an output
pixel in the source pixel before its own. One more tap then reaches all that it covers."""

_FILE = "kernels/view.json"


def _floats(*shape: int) -> Buffer:
    return Buffer("float32", shape)


def _resampler(height: int, width: int, colour: Colour = "grey", count: int = 1) -> Launch:
    """Levels as they are. Each thread has one pixel, since these crops are small."""
    zeros, ones = ((level,) * (1 if colour == "grey" else 3) for level in (0.0, 1.0))
    crop = FaceInput((), height, width, False, box_scale=1, colour=colour, mean=zeros, scale=ones)
    return plain_launch(crop, count, pixels=256)


def _decoder() -> Launch:
    anchors = [(SIDE // stride) ** 2 for stride in STRIDES]
    heads = tuple(_floats(1, count, values) for values in (1, 1, 4, 10) for count in anchors)
    sizes = {"SIDE": SIDE, "ANCHORS": power_of_two(sum(anchors)), "MOST": MOST_FACES}
    return Launch(
        "detect.decode", dict(sizes), heads, (_floats(1 + MOST_FACES, 16),), (1, 1, 1), 16
    )


SCENE_CROP = _resampler(SCENE, SCENE, "bgr")
PUPIL_CROPS = _resampler(PATCH, PATCH, count=2)
EYE_CROP = _resampler(*THUMBNAIL)
PEAKS = Launch(
    "pupils.peaks",
    {},
    (
        *PUPIL_CROPS.outputs,
        Buffer("float16", (5, 9 * PUPIL_CHANNELS, PUPIL_CHANNELS)),
        _floats(7, PUPIL_CHANNELS),
    ),
    (_floats(2, 3), Buffer("float16", (2, 5, CELLS * CELLS, PUPIL_CHANNELS))),
    (2, 1, 1),
    warps=8,
    stages=2,
)
MEASURE = Launch(
    "quality.measure",
    dict(
        zip(
            ("HEIGHT", "WIDTH", "ROWS", "PITCH"),
            (*THUMBNAIL, *map(power_of_two, THUMBNAIL)),
            strict=True,
        )
    ),
    EYE_CROP.outputs,
    (_floats(3),),
    (1, 1, 1),
    warps=8,
)
SHRINK = Launch(
    "detect.shrink_by_area",
    {"SIDE": SIDE, "PIXELS": _SHRINK_PIXELS},
    (Buffer("int32", ((FRAME.size + SHRUNK.size) // 4,)),),
    (_floats(1, 3, SIDE, SIDE),),
    (SIDE * SIDE // _SHRINK_PIXELS, 1, 1),
    warps=8,
)
DECODE = _decoder()


class ViewLaunches(Record, frozen=True):
    """All of them. A bundle stores this, so that its cubins serve after a kernel is retuned."""

    scene: Launch
    pupil_crops: Launch
    peaks: Launch
    eye_crop: Launch
    measure: Launch
    shrink: Launch
    decode: Launch


INSTALLED = ViewLaunches(SCENE_CROP, PUPIL_CROPS, PEAKS, EYE_CROP, MEASURE, SHRINK, DECODE)


def put_view_kernels(draft: Draft) -> None:
    """Add the launches, their cubins, and the pupil network's weights as its kernel reads them."""
    draft.put_file(_FILE, msgspec.json.encode(INSTALLED))
    put_kernels(draft, astuple(INSTALLED))
    np.savez(content := io.BytesIO(), *_pack_pupils())
    draft.put_file(_pupils_file(), content.getvalue())


def view_launches(bundle: Bundle, sm: int) -> ViewLaunches | None:
    """The bundle's own if it has their cubins for this GPU, or else the installed ones, compiled.

    None if that takes a compiler which this machine lacks, as a board does for format 1.
    """
    if _FILE in bundle.manifest.files:
        stored = msgspec.json.decode(bundle.path(_FILE).read_bytes(), type=ViewLaunches)
        if all(has_kernel(bundle, launch, sm) for launch in astuple(stored)):
            return stored
    try:
        compile_kernels([(launch, sm) for launch in astuple(INSTALLED)])
    except MissingError:
        return None
    return INSTALLED


def pack_shrink(placed: Placed, launch: Launch = SHRINK) -> bytes:
    """The parameter buffer of `SHRINK`, or of the launch that a bundle stores in its place."""
    sizes = shrunk_size(placed.height, placed.width)
    steps = placed.height / sizes[0], placed.width / sizes[1]
    exact = launch.kernel != _INEXACT_SHRINK
    taps = (int(step) if exact and step.is_integer() else math.ceil(step) + 1 for step in steps)
    return FRAME.pack(*placed) + SHRUNK.pack(*sizes, *taps)


def pupil_weights(bundle: Bundle) -> list[Array]:
    """The constant inputs of `PEAKS`, for the installed pupil network.

    The first holds each 3 x 3 layer as taps x inputs x outputs. The second holds their biases, the
    last layer's weights, and its bias.
    """
    if _pupils_file() not in bundle.manifest.files:
        return _pack_pupils()
    with np.load(bundle.path(_pupils_file())) as stored:
        return list(stored.values())


@cache
def _pupils_file() -> str:
    return f"kernels/pupils-{hashlib.sha256(NETWORK_FILE.read_bytes()).hexdigest()[:12]}.npz"


def _pack_pupils() -> list[Array]:
    import onnx

    graph = onnx.load(NETWORK_FILE).graph
    arrays = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    *layers, (last, last_bias) = (
        [arrays[name] for name in node.input[1:]] for node in graph.node if node.op_type == "Conv"
    )
    weights, vectors = (np.zeros(buffer.shape, buffer.dtype) for buffer in PEAKS.inputs[1:])
    for index, (weight, bias) in enumerate(layers):
        outputs, inputs = weight.shape[:2]
        by_tap = weights[index].reshape(9, PUPIL_CHANNELS, -1) if index else weights[0, :9, None]
        by_tap[:, :inputs, :outputs] = weight.reshape(outputs, inputs, 9).T
        vectors[index, :outputs] = bias
    vectors[5, : last.size], vectors[6, 0] = last.ravel(), last_bias.item()
    return [weights, vectors]
