"""A run folder: trained weights and the settings that they were trained with."""

import hashlib
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace
from safetensors.torch import load, save
from torch import nn

from edgebio.bundle.manifest import model_id
from edgebio.errors import InputError
from edgebio.files import check_replaceable, read_small, staged_folder
from edgebio.models.cs_vit import CsVit, CsVitConfig
from edgebio.models.periocular import Aggregator, Embedder, PeriocularConfig
from edgebio.recipes import Record
from edgebio.vision.face_input import FaceInput

FORMAT = 2
RUN_FILE = "run.json"
_WEIGHTS = "weights.safetensors"
_TRAINING = "training.txt"
_ENTRIES = (RUN_FILE, _WEIGHTS, _TRAINING)

ModelConfig = CsVitConfig | PeriocularConfig


class RunInfo(Record, frozen=True):
    """What `run.json` says of the model."""

    model: ModelConfig
    preprocess: FaceInput
    synthetic: bool = False
    notes: tuple[str, ...] = ()
    recipe: dict[str, Any] = {}
    validation: dict[str, float] = {}
    """Figures on the people who were held out of training."""
    skipped: dict[str, int] = {}
    """Samples that gave no usable face, by cause."""


class _Stored(Record, frozen=True):
    format: int
    run: RunInfo
    weights_sha256: str
    model_id: str = ""


@dataclass(frozen=True)
class Run:
    """A trained model."""

    info: RunInfo
    embedder: nn.Module
    aggregator: Aggregator | None = None
    digests: Collection[str] = ()
    """`Sample.digests` of every file that training saw."""
    model_id: str = ""
    """Fixed when the run was saved; empty before."""

    def weights(self) -> bytes:
        """Both networks as safetensors."""
        return _safetensors(self._networks())

    def save(self, folder: Path) -> None:
        """Write the run, in place of an older one."""
        weights = self.weights()
        identity = model_id(_safetensors(self.embedder), self.info.preprocess)
        stored = _Stored(FORMAT, self.info, hashlib.sha256(weights).hexdigest(), identity)
        with staged_folder(folder, "run", _ENTRIES) as draft:
            (draft / _WEIGHTS).write_bytes(weights)
            (draft / _TRAINING).write_text("\n".join(sorted(self.digests)))
            (draft / RUN_FILE).write_bytes(msgspec.json.format(msgspec.json.encode(stored)))

    @classmethod
    def load(cls, folder: Path) -> "Run":
        """Read a run, with its networks ready for inference."""
        advice = "Copy the run again, or repeat: edgebio train"
        try:
            fields = msgspec.json.decode(read_small(folder / RUN_FILE), type=dict[str, Any])
            if fields.get("format", FORMAT) not in range(1, FORMAT + 1):
                raise InputError(
                    f"{folder} was made by a newer edgebio. Upgrade: git pull && pip install ."
                )
            stored = msgspec.convert(fields, _Stored)
        except msgspec.MsgspecError as error:
            raise InputError(f"{folder / RUN_FILE} is damaged ({error}). {advice}") from None
        weights = (folder / _WEIGHTS).read_bytes()
        if hashlib.sha256(weights).hexdigest() != stored.weights_sha256:
            raise InputError(f"{folder / _WEIGHTS} is damaged. {advice}")
        if stored.format == 1:
            # Its id covered exactly the settings that it stored, and none that came later.
            known = _fields_of(fields["run"], msgspec.to_builtins(stored.run))
            settings = msgspec.json.encode([known["model"], known["preprocess"]])
            stored = replace(stored, model_id=hashlib.sha256(weights + settings).hexdigest())
        state, config = load(weights), stored.run.model
        aggregator = None
        if isinstance(config, PeriocularConfig) and any(k.startswith("aggregator.") for k in state):
            aggregator = Aggregator(config)
        digests = (folder / _TRAINING).read_text().split()
        run = cls(stored.run, new_embedder(config), aggregator, digests, stored.model_id)
        try:
            run._networks().eval().load_state_dict(state)
        except RuntimeError:
            raise InputError(
                f"{folder / RUN_FILE} does not describe its weights. {advice}"
            ) from None
        return run

    def _networks(self) -> nn.ModuleDict:
        networks = {"embedder": self.embedder, "aggregator": self.aggregator}
        return nn.ModuleDict({name: net for name, net in networks.items() if net is not None})


def new_embedder(config: ModelConfig) -> nn.Module:
    """An untrained network from crops to unit embeddings."""
    return CsVit(config) if isinstance(config, CsVitConfig) else Embedder(config)


def check_run_target(folder: Path) -> None:
    """Refuse, before any training, a folder that `Run.save` would refuse."""
    check_replaceable(folder, "run", _ENTRIES)


def _safetensors(network: nn.Module) -> bytes:
    return save({name: tensor.cpu().contiguous() for name, tensor in network.state_dict().items()})


def _fields_of(stored: Any, decoded: Any) -> Any:
    """`decoded`, in which each number has its field's type, cut down to the fields of `stored`."""
    if isinstance(stored, dict):
        return {name: _fields_of(value, decoded[name]) for name, value in stored.items()}
    return list(map(_fields_of, stored, decoded)) if isinstance(stored, list) else decoded
