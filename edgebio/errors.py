"""Errors that a user can mend. Each message is one line and says how.

Any other exception is a bug in edgebio.
"""

import errno
import re
from typing import Literal

Failure = Literal[
    "no face",
    "several faces",
    "too small",
    "too dark",
    "blurred",
    "unreadable",
    "no colour",
    "too close",
    "not upright",
    "turned away",
    "too bright",
    "covered",
    "poor quality",
]


class EdgebioError(Exception):
    """Base of every error that is not a bug."""

    exit_status = 1


class CheckError(EdgebioError):
    """A self-test, an accuracy gate or a build failed."""

    exit_status = 1


class InputError(EdgebioError):
    """A file, name or setting is wrong, damaged or past a limit."""

    exit_status = 2


class MissingError(EdgebioError):
    """This machine lacks a device, library or tool."""

    exit_status = 3


class AcquisitionError(EdgebioError):
    """A picture holds no usable face; `failure` names the cause."""

    exit_status = 1

    def __init__(self, failure: Failure, detail: str = "") -> None:
        super().__init__(failure, detail)
        self.failure: Failure = failure
        self.detail = detail

    def __str__(self) -> str:
        return f"{self.failure}: {self.detail}" if self.detail else self.failure


OUT_OF_MEMORY = "this machine ran out of memory. Close other programs, and try again"


def is_out_of_memory(error: BaseException) -> bool:
    """Each native library says so in its own words, under a type of its own."""
    words = (
        "bad_alloc|insufficient memory|failed to allocate|can't allocate memory|cannot allocate "
        "memory|can't start new thread|failed to map segment"
    )
    if isinstance(error, MemoryError) or getattr(error, "errno", None) == errno.ENOMEM:
        return True
    return not isinstance(error, EdgebioError) and bool(re.search(words, str(error), re.IGNORECASE))
