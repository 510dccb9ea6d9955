"""From a frame to an embedding, on whichever backend this machine has."""

import math
from contextlib import AbstractContextManager
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from edgebio.arrays import Array, Floats, unit
from edgebio.bundle.folder import Bundle
from edgebio.bundle.manifest import DETECTOR, MODEL, Precision
from edgebio.bundle.selftest import Tensors
from edgebio.errors import AcquisitionError, CheckError, InputError
from edgebio.recognition.acquire import FaceFinder, Requirements
from edgebio.recognition.capture import CLIP_FRAMES
from edgebio.recognition.cohort import Cohort
from edgebio.recognition.liveness import LivenessNetworks
from edgebio.recognition.matcher import Matcher
from edgebio.recognition.stream import Stream
from edgebio.runtime.backend import Backend
from edgebio.runtime.select import BackendName, DeviceName, open_backend
from edgebio.vision.detect import opencv_network
from edgebio.vision.enhance import normalise
from edgebio.vision.face import Face
from edgebio.vision.face_input import BLANK_LEVEL, FaceInput
from edgebio.vision.frame import Eyes, Frame
from edgebio.vision.view import View


class Pipeline:
    """A loaded, self-tested bundle. Safe to share between threads."""

    def __init__(self, bundle: Bundle, backend: Backend) -> None:
        self.bundle = bundle
        self.backend = backend
        self.matcher = Matcher(bundle, backend.run)
        self.cohort = Cohort.of(bundle)
        self.liveness = LivenessNetworks(bundle, backend, self.view)
        self.detector = self._detect if DETECTOR in bundle.manifest.networks else opencv_network()

    @classmethod
    def load(
        cls,
        bundle: str | Path | Bundle,
        *,
        backend: BackendName = "auto",
        device: DeviceName = "auto",
        precision: Precision | None = None,
        threads: int | None = None,
    ) -> "Pipeline":
        """Open a bundle and run its self-test.

        Precision is FP16 on a GPU. On a CPU it is FP32, or INT8 for a face model that was gated.
        """
        opened = Bundle.open(bundle)
        return cls(opened, open_backend(opened, backend, device, precision, threads))

    @property
    def dimensions(self) -> int:
        """The length of an embedding."""
        return self.bundle.manifest.networks[MODEL].outputs[0].shape[-1]

    @property
    def face_input(self) -> FaceInput:
        return self.bundle.face_input

    def embed(self, frame: Any, eyes: Eyes | None = None) -> Floats:
        """The unit-length embedding of the one face in a frame (see `Frame.of`).

        Without `eyes` the face is found first. Raises `AcquisitionError` if there is none or it
        is too poor.
        """
        stream = self.stream(1)
        stream.add(frame, eyes)
        return stream.window.embeddings[0]

    def locate(self, frame: Any) -> Eyes:
        """The eye points of the one face in a frame, which must be good enough to recognise."""
        with self.view(Frame.of(frame)) as view:
            seen = FaceFinder(self.face_input, Requirements()).find(view, None, live=True)
        if seen.failure:
            raise seen.failure
        assert seen.face
        return seen.face.eyes

    def stream(self, size: int = CLIP_FRAMES, **requirements: Any) -> Stream:
        """A window over a video, which tells people apart at the bundle's threshold."""
        threshold = self.matcher.same_person_threshold
        return Stream(self, size, threshold, Requirements(**requirements))

    def view(self, frame: Frame) -> AbstractContextManager[View]:
        """A frame as the backend's device reads it."""
        return self.backend.view(frame, self.detector)

    def embed_face(self, face: Face) -> Floats:
        """The embedding of a face whose eye points and quality the caller has checked."""
        return self.checked(self.backend.embed(face))

    def embed_crops(self, crops: Floats) -> Floats:
        """The embedding of one face's crops, as `vision.crop.align` gives them."""
        return self.checked(self._infer(normalise(crops, self.face_input)))

    def run(self, inputs: Tensors) -> Tensors:
        """Run the main network on named arrays; this is how a foreign model is called."""
        wanted = self.bundle.manifest.networks[MODEL].inputs
        if any(t.name not in inputs or np.shape(inputs[t.name]) != t.shape for t in wanted):
            raise InputError("the model takes " + ", ".join(f"{t.name} {t.shape}" for t in wanted))
        arrays = {t.name: np.asarray(inputs[t.name], t.dtype, order="C") for t in wanted}
        return self.backend.run(MODEL, arrays)

    def close(self) -> None:
        """Free the backend."""
        self.backend.close()

    def __enter__(self) -> "Pipeline":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _detect(self, blob: Array) -> Tensors:
        return self.backend.run(DETECTOR, {"input": blob})

    def _infer(self, finished: Floats) -> Floats:
        return self.backend.run(MODEL, {"crops": finished[None]})["embedding"][0]

    @cached_property
    def _blank(self) -> Floats:
        flat = np.full(self.face_input.crops_shape, BLANK_LEVEL, np.float32)
        return unit(self._infer(normalise(flat, self.face_input)))

    def checked(self, output: Floats) -> Floats:
        """An output at unit length. It refuses what strangers could share: a fault or a blank."""
        if not 1e-12 < (length := math.sqrt(output @ output)) < math.inf:
            raise CheckError("the model's output is zero or not a number")
        embedding = output / length
        if embedding @ self._blank > 1 - 1e-5:
            raise AcquisitionError("no face", "the picture is blank")
        return embedding
