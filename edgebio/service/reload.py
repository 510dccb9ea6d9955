"""Change the bundle under a running service, between one request and the next."""

import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from queue import SimpleQueue

from msgspec.structs import astuple

from edgebio.access.door import Door
from edgebio.bundle.thresholds import Threshold
from edgebio.errors import EdgebioError, InputError
from edgebio.gallery.audit import LogEntry
from edgebio.progress import log


class CurrentDoor:
    """The door that new requests get. A request keeps its door, so it never mixes two models."""

    def __init__(self, door: Door) -> None:
        self.door = door
        self._users: Counter[Door] = Counter()
        self._lock = threading.Lock()

    @contextmanager
    def lease(self) -> Iterator[Door]:
        with self._lock:
            door = self.door
            self._users[door] += 1
        try:
            yield door
        finally:
            with self._lock:
                self._users -= Counter([door])
                spent = door is not self.door and door not in self._users
            if spent:
                door.close()

    def replace(self, door: Door) -> None:
        """The old door is closed when its last request ends."""
        with self.lease(), self._lock:
            self.door = door

    def close(self) -> None:
        self.door.close()


def require_no_looser(old: Door, new: Door) -> None:
    """A fresh export may lack what the serving bundle was given, and nobody would see that."""
    then, now = old.pipeline, new.pipeline
    before, after = (astuple(each.matcher.thresholds) for each in (then, now))
    old_rate, new_rate = (
        max(kind.verify.false_match_rate for kind in each if kind) for each in (before, after)
    )
    same_model, checked = old.index.model == new.index.model, old.liveness is not False
    looser = {
        "has no liveness network": checked and then.liveness and not now.liveness,
        "has a lower liveness threshold": (
            checked and same_model and now.liveness.threshold < then.liveness.threshold
        ),
        "has a higher false match rate": new_rate > old_rate,
        "has a lower threshold": same_model and any(map(_is_lower, before, after)),
    }
    if cause := next((cause for cause, applies in looser.items() if applies), None):
        raise InputError(f"the new bundle {cause}. If that is meant, restart the service")


def _is_lower(before: Threshold | None, after: Threshold | None) -> bool:
    """For `verify`, or for a search at any rate."""
    if not (before and after):
        return False
    searched = ((after.for_rate(p.false_match_rate), p.threshold) for p in before.curve)
    return after.verify.threshold < before.verify.threshold or any(
        new is not None and old > before.verify.threshold and new < old for new, old in searched
    )


class Reloader:
    """Loads on a thread of its own, so that the door answers meanwhile."""

    def __init__(self) -> None:
        self._asked: SimpleQueue[None] = SimpleQueue()

    def ask(self) -> None:
        """Safe in a signal handler, and before `run`."""
        self._asked.put(None)

    def run(self, current: CurrentDoor, reload: Callable[[], None]) -> None:
        while True:
            self._asked.get()
            try:
                reload()
            # A runtime raises types of its own, and none of them may stop the door.
            except Exception as error:
                cause = str(error) if isinstance(error, EdgebioError | OSError) else repr(error)
                event, message = LogEntry("reload", None, "failed", detail=cause), "not reloaded"
            else:
                cause = f"model {current.door.index.model[:12]}"
                event, message = LogEntry("reload", detail=cause), "reloaded"
            current.door.gallery.audit.note(event._replace(reader=current.door.reader))
            log.warning("%s: %s", message, cause)
