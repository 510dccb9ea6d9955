"""The one thread that runs the model, checks it, and tells systemd that it is alive."""

import os
import socket
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from queue import Empty, SimpleQueue
from time import monotonic
from typing import Any, TypeVar

import numpy as np

from edgebio.arrays import Floats
from edgebio.bundle.selftest import load_cases
from edgebio.errors import CheckError
from edgebio.recognition.pipeline import Pipeline
from edgebio.vision.face import Face
from edgebio.vision.frame import Eyes, Frame

T = TypeVar("T")

_CHECK_SECONDS = 5.0


def notify(state: str) -> None:
    """Send systemd a message, if it started us and listens; see sd_notify(3)."""
    if address := os.environ.get("NOTIFY_SOCKET"):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel, suppress(OSError):
            abstract = address.startswith("@")
            target = "\0" + address[1:] if abstract else address
            channel.sendto(state.encode(errors="replace"), socket.MSG_DONTWAIT, target)


class ModelCheck:
    """Whether a model still gives the answer that it gave when it was loaded."""

    def __init__(self, pipeline: Pipeline) -> None:
        """Passes every network's self-test, which some backends leave to the first use."""
        self._pipeline = pipeline
        for network in pipeline.bundle.manifest.networks:
            pipeline.backend.run(network, load_cases(pipeline.bundle, network)[0][0])
        self._pattern = Frame.of(np.random.default_rng(0).integers(0, 256, (96, 96), np.uint8))
        self._expected = self._embed_pattern()

    def __call__(self) -> None:
        if not self._embed_pattern() @ self._expected > 0.999:
            raise CheckError("self-test failed: the model's answer has changed since it started")

    def _embed_pattern(self) -> Floats:
        return self._pipeline.embed_face(Face(self._pattern, Eyes(32, 60, 64, 60)))


class InferenceLoop:
    """Runs jobs in order. Each caller waits for its job, so the queue holds one for each client."""

    def __init__(self, pipeline: Pipeline) -> None:
        self.check = ModelCheck(pipeline)
        """Replace it only from a job."""
        self._jobs: SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None] = SimpleQueue()
        self._failure: BaseException | None = None
        watchdog = float(os.environ.get("WATCHDOG_USEC") or "inf") / 1e6
        self._interval = min(_CHECK_SECONDS, watchdog / 3)

    def call(self, job: Callable[[], T]) -> T:
        """From any other thread: run `job` on the loop, and give its result or its exception."""
        future: Future[T] = Future()
        self._jobs.put((job, future))
        return future.result()

    def start_worker(self, work: Callable[[], object]) -> None:
        """Run `work` on a thread of its own. If it fails, so does `run`, and the service ends."""

        def guarded() -> None:
            try:
                work()
            except BaseException as error:
                self._failure = error
                self.stop()

        threading.Thread(target=guarded, daemon=True).start()

    def stop(self) -> None:
        """Safe in a signal handler."""
        self._jobs.put(None)

    def run(self) -> None:
        """Until `stop`. Raises if the model stops giving the answer that it gave at the start."""
        due = monotonic()
        while True:
            if monotonic() >= due:
                self.check()
                notify("WATCHDOG=1")
                due = monotonic() + self._interval
            try:
                item = self._jobs.get(timeout=max(0.0, due - monotonic()))
            except Empty:
                continue
            if self._failure:
                raise self._failure
            if item is None:
                return
            try:
                item[1].set_result(item[0]())
            except Exception as error:
                item[1].set_exception(error)
