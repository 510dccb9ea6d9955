"""Work on many samples with a thread for each core."""

import os
from collections.abc import Callable, Collection, Generator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from edgebio.progress import track

T = TypeVar("T")
U = TypeVar("U")

_MAX_THREADS = 8
"""Each holds a decoded frame, and more would only queue for the interpreter."""


def in_threads(
    work: Callable[[T], U], items: Collection[T], description: str, most: int = _MAX_THREADS
) -> Generator[U, None, None]:
    """`work` of each item, in order, with progress. Closing it waits only for those under way."""
    pool = ThreadPoolExecutor(min(len(os.sched_getaffinity(0)), most))
    try:
        yield from track(pool.map(work, items), description, len(items))
    finally:
        pool.shutdown(cancel_futures=True)


def on_all_cores(work: Callable[[T], U], items: Collection[T], description: str) -> list[U]:
    """All the results of `in_threads`."""
    return list(in_threads(work, items, description))
