"""Whether the packages that edgebio needs load. This module needs none of them itself."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from importlib.util import find_spec

NEEDED = {
    "numpy": "numpy",
    "cv2": "opencv-python-headless",
    "msgspec": "msgspec",
    "cuda.bindings.driver": "cuda-bindings",
    "cryptography.hazmat.primitives.ciphers.aead": "cryptography",
    "PIL.Image": "pillow",
    "av": "av",
    "pi_heif": "pi-heif",
    "onnx": "onnx",
    "onnx_ir": "onnx-ir",
    "onnxruntime": "onnxruntime",
    "charset_normalizer": "charset-normalizer",
    "matplotlib": "matplotlib",
    "platformdirs": "platformdirs",
    "rich": "rich",
}
"""Each module of the base install, and the package that it comes from."""

_WHERE_INSTALLED = ("openvino", "tensorrt", "tensorrt_rtx")
_SECONDS = 120
_IMPORT = """
import importlib, sys
name, sys.path[:] = sys.argv[1], sys.argv[2:]
sys.modules["openvino.tools.ovc"] = None  # It would report the import to Intel.
importlib.import_module(name)
parents = (sys.modules[name.rsplit(".", cut)[0]] for cut in range(name.count(".") + 1))
print("\\n" + str(next((m.__version__ for m in parents if hasattr(m, "__version__")), "")))
"""


@dataclass(frozen=True)
class Package:
    """One module, as it imported in a process of its own."""

    module: str
    version: str = ""
    failure: str = ""


def try_packages() -> list[Package]:
    """Each needed module, and any other runtime. One that crashes takes only a child with it."""
    optional = [name for name in _WHERE_INSTALLED if (spec := find_spec(name)) and spec.origin]
    with ThreadPoolExecutor(min(4, len(os.sched_getaffinity(0)))) as pool:
        return list(pool.map(_try, [*NEEDED, *optional]))


def _try(module: str) -> Package:
    command = [sys.executable, "-c", _IMPORT, module, *sys.path]
    try:
        done = subprocess.run(
            command, capture_output=True, text=True, errors="replace", timeout=_SECONDS
        )
    except subprocess.TimeoutExpired:
        return Package(module, failure=f"no answer in {_SECONDS} s")
    if done.returncode == 0:
        return Package(module, done.stdout.removesuffix("\n").rpartition("\n")[2])
    if done.returncode < 0:
        return Package(module, failure=f"crashed: {signal.strsignal(-done.returncode)}")
    last = done.stderr.strip().rpartition("\n")[2].strip()
    return Package(module, failure=last or f"exit status {done.returncode}")
