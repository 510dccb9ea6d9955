"""Open, make and change a bundle folder.

`manifest.json` is the only commit point. A change writes new files under new names and then
replaces the manifest, so a bundle is always wholly old or wholly new.
"""

import hashlib
import shlex
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec

from edgebio.bundle.manifest import (
    FORMAT,
    MODEL,
    Attention,
    CpuRuntime,
    Graph,
    Manifest,
    Network,
    Precision,
    Role,
    upgraded,
)
from edgebio.bundle.thresholds import Threshold
from edgebio.errors import InputError
from edgebio.files import locked, read_small, sha256, staged_folder, write_atomic
from edgebio.vision.face_input import FaceInput

MANIFEST = "manifest.json"
MODEL_FILE = "model.onnx"
TRAINING_FILE = "training.txt"
ENGINES = "engines"
"""The engine cache: local to a board, and so outside the manifest."""

ENTRIES = (MANIFEST, MODEL_FILE, TRAINING_FILE, ENGINES, "graphs", "kernels", "reference")


class Bundle:
    """A bundle on disk. Files are checked against the manifest as they are asked for."""

    def __init__(self, root: Path, manifest: Manifest) -> None:
        self.root = root
        self.manifest = manifest

    @classmethod
    def open(cls, root: "str | Path | Bundle") -> "Bundle":
        """Read and check the manifest."""
        if isinstance(root, Bundle):
            return root
        root = Path(root)
        if not (root / MANIFEST).is_file():
            raise InputError(f"{root} is not a bundle. Make one: {_export_command(root)}")
        try:
            stored = msgspec.json.decode(read_small(root / MANIFEST), type=dict[str, Any])
            version, checksum = stored.pop("format", None), stored.pop("checksum", None)
            if isinstance(version, int) and version > FORMAT:
                raise InputError(
                    f"{root} has bundle format {version} and this edgebio reads up to {FORMAT}. "
                    "Upgrade edgebio: git pull && pip install ."
                )
            if version not in range(1, FORMAT + 1) or checksum != _checksum(stored):
                raise _damaged(root, f"{MANIFEST} was edited")
            return cls(root, upgraded(stored, version))
        except msgspec.MsgspecError as error:
            raise _damaged(root, f"{MANIFEST} is damaged ({error})") from None

    @property
    def quoted(self) -> str:
        """The folder as it is typed in a command."""
        return shlex.quote(str(self.root))

    @property
    def takes_faces(self) -> bool:
        """Whether the main network is an embedder."""
        return self.manifest.networks[MODEL].role == "embedder"

    @property
    def face_input(self) -> FaceInput:
        """The embedder's; see `require_faces`."""
        self.require_faces()
        return self.face_input_of(MODEL)

    def face_input_of(self, network: str) -> FaceInput:
        """That of a network that looks at a face."""
        face_input = self.manifest.networks[network].face_input
        assert face_input
        return face_input

    def networks_for(self, role: Role) -> list[str]:
        """The names of the networks that have a role."""
        return [name for name, network in self.manifest.networks.items() if network.role == role]

    def require_faces(self) -> None:
        """Refuse a bundle that has no embedder."""
        if not self.takes_faces:
            raise InputError(
                f"{self.root} holds a foreign model, which takes tensors and not faces. "
                f"If it embeds faces: edgebio export MODEL --face arcface --out {self.quoted}"
            )

    def require_threshold(self) -> Threshold:
        """The one for stills, without which no two faces can be told apart."""
        if threshold := self.manifest.thresholds.still:
            return threshold
        raise InputError(
            f"{self.root} has no threshold. "
            f"Run: edgebio evaluate {self.quoted} DATA --set-threshold"
        )

    def path(self, file: str) -> Path:
        """The path of a listed file, once its hash has been checked."""
        path = self._inside(file)
        if not path.is_file() or sha256(path) != self.manifest.files.get(file):
            raise _damaged(self.root, f"{file} is missing, damaged or edited")
        return path

    def find_graph(
        self, network: str, precision: Precision, attention: Attention = "portable"
    ) -> Graph | None:
        """This form of a network, if the bundle has it."""
        graphs = self.manifest.networks[network].graphs
        return next(
            (g for g in graphs if (g.precision, g.attention) == (precision, attention)), None
        )

    def graph(self, network: str, precision: Precision, attention: Attention = "portable") -> Graph:
        """This form of a network, or an error that says how to get it."""
        if graph := self.find_graph(network, precision, attention):
            return graph
        if attention == "plugin" and self.find_graph(network, precision):
            raise InputError(
                f"{self.root} has no {precision} plugin graph. Use --attention portable"
            )
        raise InputError(
            f"{self.root} has no {precision} graph that passed the accuracy gate. "
            f"Run: edgebio calibrate {self.quoted} DATA"
        )

    @property
    def has_plugin(self) -> bool:
        """Whether the main network has attention that our kernel can run."""
        return any(graph.attention == "plugin" for graph in self.manifest.networks[MODEL].graphs)

    def precision_for(self, network: str, wanted: Precision) -> Precision:
        """The precision at which a helper network runs beside a main network at `wanted`."""
        order: list[Precision] = ["int8", "fp16", "fp32"]
        return next(p for p in order[order.index(wanted) :] if self.find_graph(network, p))

    def training_digests(self) -> frozenset[str]:
        """`Sample.digests` of every file that training saw."""
        lists = (
            f for f in self.manifest.files if f.startswith((TRAINING_FILE, "reference/trained"))
        )
        return frozenset(digest for file in lists for digest in self.path(file).read_text().split())

    @contextmanager
    def edit(self) -> Iterator["Draft"]:
        """Change the bundle, all or nothing, excluding other editors meanwhile."""
        with locked(self.root):
            before = Bundle.open(self.root).manifest
            if before.model_id != self.manifest.model_id:
                raise InputError(f"{self.root} was exported again meanwhile. Repeat the command")
            draft = Draft(self.root, before)
            try:
                yield draft
                draft.commit()
            finally:
                self.manifest = Bundle.open(self.root).manifest
                for file in {*before.files, *draft.written} - set(self.manifest.files):
                    self._inside(file).unlink(missing_ok=True)

    def _inside(self, file: str) -> Path:
        path = self.root / file
        if not path.resolve().is_relative_to(self.root.resolve()):
            raise _damaged(self.root, f"{MANIFEST} points outside the bundle, at {file}")
        return path


class Draft(Bundle):
    """A bundle being made or changed. It reads back what was put in; others see none of it yet."""

    def __init__(self, root: Path, manifest: Manifest) -> None:
        super().__init__(root, manifest)
        self.written: list[str] = []

    def update(self, **fields: Any) -> None:
        """Set fields of the manifest."""
        self.manifest = msgspec.structs.replace(self.manifest, **fields)

    def put_file(self, file: str, content: bytes) -> None:
        """Add a file under a name that the bundle does not yet use for other content."""
        digest = hashlib.sha256(content).hexdigest()
        assert self.manifest.files.get(file, digest) == digest, f"{file} would change in place"
        self.written.append(file)
        write_atomic(self._inside(file), content)
        self.update(files={**self.manifest.files, file: digest})

    def put_beside(self, file: str, content: bytes) -> str:
        """Add a file under this name or, if other content has that, a like one; return which."""
        digest = hashlib.sha256(content).hexdigest()
        if self.manifest.files.get(file, digest) != digest:
            file = file.replace(".", f"-{digest[:12]}.")
        self.put_file(file, content)
        return file

    def put_training_digests(self, digests: Iterable[str]) -> None:
        """Add to the files that training saw."""
        self.put_beside("reference/trained.txt", "\n".join(sorted(set(digests))).encode())

    def drop_network(self, name: str, keep: str = "") -> None:
        """Remove a network, if it is there, with its files except `keep`."""
        if old := self.manifest.networks.get(name):
            gone = {old.reference}.union(*(graph.files for graph in old.graphs)) - {keep}
            self.update(
                files={f: h for f, h in self.manifest.files.items() if f not in gone},
                networks={n: net for n, net in self.manifest.networks.items() if n != name},
            )

    def put_network(self, name: str, network: Network) -> None:
        """Add or replace a network's description."""
        self.update(networks={**self.manifest.networks, name: network})

    def put_graph(
        self,
        network: str,
        precision: Precision,
        attention: Attention,
        content: bytes,
        tolerance: float,
        cpu_runtime: CpuRuntime = "onnxruntime",
        cpu_form: bytes | None = None,
        arm_form: bytes | None = None,
    ) -> None:
        """Add or replace one form of a network."""
        self.drop_graph(network, precision, attention)
        stem = f"{network}-{attention}-{precision}"
        file = MODEL_FILE if stem == "model-portable-fp32" else _graph_file(stem, content)
        self.put_file(file, content)
        cpu_file = self._put_form(f"{network}-cpu-{precision}", cpu_form)
        arm_file = self._put_form(f"{network}-arm-{precision}", arm_form)
        added = Graph(precision, attention, file, tolerance, cpu_runtime, cpu_file, arm_file)
        self._set_graphs(network, (*self.manifest.networks[network].graphs, added))

    def drop_graph(self, network: str, precision: Precision, attention: Attention) -> None:
        """Remove one form of a network, if it is there."""
        if old := self.find_graph(network, precision, attention):
            graphs = self.manifest.networks[network].graphs
            self._set_graphs(network, tuple(graph for graph in graphs if graph != old))
            self.update(files={f: h for f, h in self.manifest.files.items() if f not in old.files})

    def commit(self) -> None:
        """Write the manifest. `Bundle.edit` and `new_bundle` call this."""
        stored = msgspec.to_builtins(self.manifest)
        stored = {"format": FORMAT, "checksum": _checksum(stored), **stored}
        write_atomic(self.root / MANIFEST, msgspec.json.format(msgspec.json.encode(stored)) + b"\n")

    def _put_form(self, stem: str, content: bytes | None) -> str | None:
        if content is None:
            return None
        self.put_file(file := _graph_file(stem, content), content)
        return file

    def _set_graphs(self, name: str, graphs: tuple[Graph, ...]) -> None:
        self.put_network(name, msgspec.structs.replace(self.manifest.networks[name], graphs=graphs))


@contextmanager
def new_bundle(root: Path, manifest: Manifest) -> Iterator[Draft]:
    """Make a bundle that takes the place of any older one at `root` if the block succeeds."""
    with staged_folder(root, "bundle", ENTRIES) as folder:
        draft = Draft(folder, manifest)
        yield draft
        draft.commit()


def _graph_file(stem: str, content: bytes) -> str:
    return f"graphs/{stem}-{hashlib.sha256(content).hexdigest()[:12]}.onnx"


def _checksum(stored: dict[str, Any]) -> str:
    """Catches accidents and hand edits. It is no signature: anyone who can write can redo it."""
    return hashlib.sha256(msgspec.json.encode(stored, order="sorted")).hexdigest()


def _damaged(root: Path, cause: str) -> InputError:
    return InputError(
        f"{root}: {cause}. Copy the bundle again, or remake it: {_export_command(root)}"
    )


def _export_command(root: Path) -> str:
    return f"edgebio export SOURCE --out {shlex.quote(str(root))}"
