"""`export --liveness`: the MiniFASNets, or the user's own network."""

from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from edgebio.bundle.folder import Draft
from edgebio.bundle.manifest import LIVENESS, Readout
from edgebio.download import PublishedFile
from edgebio.errors import InputError
from edgebio.export.description import LivenessDescription, read_description
from edgebio.export.face_model import FaceModel, load_face_model, own_reference
from edgebio.graph.lowering.simplify import simplify
from edgebio.graph.minifasnet import minifasnet_graph
from edgebio.graph.publish import add_network
from edgebio.progress import log

_HOME = (
    "https://github.com/minivision-ai/Silent-Face-Anti-Spoofing/raw/"
    "b6d5f04ad78778917853b25c778acef6d5626d15/resources/anti_spoof_models/"
)
_MINIFASNETS = {
    PublishedFile(
        _HOME + "2.7_80x80_MiniFASNetV2.pth",
        "a5eb02e1843f19b5386b953cc4c9f011c3f985d0ee2bb9819eea9a142099bec0",
    ): LivenessDescription(square_box=True, threshold=0.45),
    PublishedFile(
        _HOME + "4_0_0_80x80_MiniFASNetV1SE.pth",
        "84ee1d37d96894d5e82de5a57df044ef80a58be2b218b5ed7cdfd875ec2f5990",
    ): LivenessDescription(box_scale=4.0, threshold=0.45),
}
_TERMS = "MiniFASNet is Minivision's, under Apache-2.0. Its training data is not published."


class LivenessModel(NamedTuple):
    model: FaceModel
    description: LivenessDescription


def load_liveness(name: str | Path) -> list[LivenessModel]:
    """The networks that `minifasnet`, `none` or a TOML file stands for."""
    if str(name).lower() == "none":
        return []
    if str(name).lower() == "minifasnet":
        log.info("%s", _TERMS)
        return [
            LivenessModel(
                own_reference(simplify(minifasnet_graph(file.path())), how.face_input()), how
            )
            for file, how in _MINIFASNETS.items()
        ]
    how = read_description(name, LivenessDescription(), "--liveness", "minifasnet, none")
    if not (source := Path(name).parent / how.model.replace("\\", "/")).is_file():
        raise InputError(f'{name}: set model = "FILE.onnx" to a file in that folder')
    model = load_face_model(source, how, "scores")
    size = model.cases[0][1]["scores"].size
    if how.live_index >= size or (how.activation == "softmax" and size == 1):
        raise InputError(
            f"{name}: the network gives {size} scores. Check live_index and activation"
        )
    return [LivenessModel(model, how)]


def add_liveness(draft: Draft, networks: list[LivenessModel]) -> None:
    """Add them like any other network, each with its crop kernel."""
    for number, ((graph, face_input, cases), how) in enumerate(networks, 1):
        name = f"{LIVENESS}-{number}" if number > 1 else LIVENESS
        add_network(draft, name, graph, cases, "liveness", face_input)
        readout = Readout(how.live_index, how.activation)
        draft.put_network(name, replace(draft.manifest.networks[name], readout=readout))
        draft.update(liveness_threshold=how.threshold)
