"""What `engines/index.json` says about a bundle's engines."""

from typing import Annotated

from msgspec import Meta

from edgebio.bundle.gates import GateResult
from edgebio.bundle.manifest import MODEL, Attention, Precision
from edgebio.recipes import Record

FILE_NAME = r"^[a-z0-9-]+-[0-9a-f]{12}\.(engine|so)\Z"
"""A cached file is named after its content, so no build changes a file that is in use."""


class Target(Record, frozen=True):
    """What an engine is tied to. TensorRT-RTX builds with no GPU, for every RTX card."""

    library: str
    version: str
    gpu: str | None = None
    sm: int = 0
    sm_count: int = 0


class Stored(Record, frozen=True):
    """A file in the engine cache."""

    file: Annotated[str, Meta(pattern=FILE_NAME)]
    sha256: str


class NetworkEngine(Stored, frozen=True):
    """One network's TensorRT engine."""

    precision: Precision
    graph: str
    """The hash of the bundle's graph that it was built from."""
    key: str
    """A hash of all that went into it: an equal key means that it need not be built again."""


class Engine(Record, frozen=True):
    """The TensorRT engines for every network of a bundle, at one precision of the main one."""

    precision: Precision
    attention: Attention
    target: Target
    parts: dict[str, NetworkEngine]
    plugin: Stored | None = None
    latency_ms: float | None = None
    """The main network's median time on the board; None if it was built and not run."""
    spin: bool = False
    """Whether to spin while the GPU works, which was the faster way to wait on this board."""
    gate: GateResult | None = None
    """The accuracy gate, as run through these very files."""
    preferred: bool = False
    """Serves when no precision is named."""
    spares: tuple[NetworkEngine, ...] = ()
    """The slower attention's engine, kept so that comparing them again builds nothing."""
    notes: tuple[str, ...] = ()

    @property
    def verified(self) -> bool:
        """Whether it passed the self-test on a GPU when it was built."""
        return self.latency_ms is not None

    @property
    def sha256(self) -> str:
        """The hash of the main network's engine."""
        return self.parts[MODEL].sha256


class Index(Record, frozen=True):
    """The published engines. Replacing this file is the only commit point."""

    format: int
    engines: tuple[Engine, ...]
