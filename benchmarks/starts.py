"""Whether opening `sface` ever hangs. A race between threads shows in a few starts of a hundred.

It needs `EDGEBIO_TEST_DATA` and the published weights, and takes minutes.
"""

import os
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.subjects import published
from benchmarks.timing import FAILED, Row

_STARTS, _AT_ONCE = 500, 4
_PATIENCE_SECONDS = 60
_OPEN = "import sys, edgebio; edgebio.Pipeline.load(sys.argv[1], device='cpu')"


def rows() -> Iterator[Row]:
    if not os.environ.get("EDGEBIO_TEST_DATA"):
        return
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        hung = sum(pool.map(_hangs, [published("sface")] * _STARTS))
    yield Row(
        f"Opening sface {_STARTS} times, {_AT_ONCE} at a time",
        against="",
        target="none hangs",
        note=f"{hung} hung",
        result=FAILED if hung else "passed",
    )


def _hangs(bundle: Path) -> bool:
    try:
        subprocess.run([sys.executable, "-c", _OPEN, bundle], check=True, timeout=_PATIENCE_SECONDS)
    except subprocess.TimeoutExpired:
        return True
    return False
