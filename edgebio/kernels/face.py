"""The kernels that prepare a network's face input, stored with the launches that they are for."""

import math

import msgspec

from edgebio.bundle.folder import Bundle, Draft
from edgebio.kernels.launch import Buffer, Launch, power_of_two
from edgebio.kernels.preprocess import preprocess_launches
from edgebio.kernels.store import has_kernel, put_kernels
from edgebio.vision.face_input import FaceInput, blur_radius


def put_face_kernels(draft: Draft, network: str, face_input: FaceInput) -> None:
    """Add the launches and their cubins."""
    launches = preprocess_launches(face_input)
    draft.put_file(f"kernels/{network}.json", msgspec.json.encode(launches))
    put_kernels(draft, launches)


def face_launches(bundle: Bundle, network: str, sm: int) -> tuple[Launch, ...]:
    """The bundle's own launches if it has their cubins for this GPU, or else ones to compile."""
    face_input, file = bundle.face_input_of(network), f"kernels/{network}.json"
    if file in bundle.manifest.files:
        stored = msgspec.json.decode(bundle.path(file).read_bytes(), type=tuple[Launch, ...])
    else:
        stored = _launches_of_format_1(face_input)
    if all(has_kernel(bundle, launch, sm) for launch in stored):
        return stored
    return preprocess_launches(face_input)


def _launches_of_format_1(face_input: FaceInput) -> tuple[Launch, ...]:
    """What such a bundle's cubins were compiled from, and it did not store. Never retune these."""
    (regions, padded, width), height = face_input.shape, face_input.height
    pitch, blur = power_of_two(width), face_input.blur_pixels
    rows = min(2048 // pitch, power_of_two(height))
    strips = power_of_two(math.ceil(height / rows))
    sizes = {"HEIGHT": height, "WIDTH": width, "ROWS": rows, "PITCH": pitch, "STRIPS": strips}
    workspace = Buffer("float32", (5, regions, strips * (rows * pitch + 4)))
    inputs = (Buffer("int32", (8 + 10 * regions,)),)
    outputs = Buffer("float32", (1, regions, padded, width)), workspace
    steps: dict[str, dict[str, float]] = {"cut": {}}
    if face_input.enhance:
        steps |= {"gamma": {}, "blur": {"BLUR": blur, "RADIUS": blur_radius(blur)}}
    steps["finish"] = {"PAD": face_input.pad_rows, "ENHANCE": int(face_input.enhance)}
    grids = [(math.ceil((padded if n == "finish" else height) / rows), regions, 1) for n in steps]
    return tuple(
        Launch(f"preprocess.{name}", sizes | constants, inputs, outputs, grid, 8, 1, 128)
        for (name, constants), grid in zip(steps.items(), grids, strict=True)
    )
