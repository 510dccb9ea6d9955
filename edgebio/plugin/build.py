"""Compile the plugin library against this machine's TensorRT headers, once."""

import hashlib
import os
import platform
import re
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

from edgebio.errors import CheckError, InputError, MissingError
from edgebio.files import cache_folder, check_output, write_atomic
from edgebio.progress import log

SOURCE = Path(__file__).with_name("source")
FLAGS = "-std=c++17", "-O2", "-shared", "-fPIC", "-fvisibility=hidden", "-Wall", "-Wextra"

_HEADER = "NvInferRuntime.h"
_HOMES = f"/usr/include/{platform.machine()}-linux-gnu", "/usr/include", "/usr/local/include"
_HOW_TO_GET_HEADERS = (
    "On a Jetson: sudo apt install libnvinfer-headers-dev. Elsewhere set TENSORRT_INCLUDE_DIR to "
    "include/ from the matching release of github.com/NVIDIA/TensorRT"
)


def find_headers(include: Path | None = None) -> Path:
    """The folder of TensorRT's headers: `include`, `TENSORRT_INCLUDE_DIR`, or the system's."""
    if named := include or os.environ.get("TENSORRT_INCLUDE_DIR"):
        if not Path(named, _HEADER).is_file():
            raise InputError(f"{named} does not hold {_HEADER}. Name TensorRT's include folder")
        return Path(named)
    for home in _HOMES:
        if Path(home, _HEADER).is_file():
            return Path(home)
    raise MissingError(f"TensorRT's headers are not installed. {_HOW_TO_GET_HEADERS}")


def find_compiler() -> str:
    """The C++ compiler's command: `CXX`, or `g++`."""
    command = os.environ.get("CXX", "").strip() or "g++"
    if not shutil.which(shlex.split(command)[0]):
        raise MissingError(
            f"the plugin needs the C++ compiler {command}. Run: sudo apt install g++"
        )
    return command


def build_plugin(include: Path | None = None, *, version: str | None = None) -> Path:
    """The library in the user's cache. With a TensorRT `version`, the headers must be its own."""
    headers = find_headers(include)
    found = _header_version(headers)
    if found < (10, 3) or (version and not version.startswith("{}.{}.".format(*found))):
        raise MissingError(
            f"{headers} holds the headers of TensorRT {found[0]}.{found[1]} and the plugin needs "
            f"those of {version or '10.3 or later'}. {_HOW_TO_GET_HEADERS}"
        )
    compiler = find_compiler()
    digest = hashlib.sha256(repr((compiler, FLAGS, platform.machine())).encode())
    for path in (*sorted(SOURCE.iterdir()), *sorted(headers.glob("NvInfer*.h"))):
        digest.update(path.read_bytes())
    library = cache_folder("plugin") / f"{digest.hexdigest()[:16]}.so"
    if not library.is_file():
        log.info("Compiling the plugin for TensorRT %d.%d", *found)
        write_atomic(library, _compile(compiler, headers))
    return library


def write_plugin(out: Path, include: Path | None = None) -> None:
    """Copy the library to `out`, which may replace only an earlier one."""
    check_output(out, "--out", "plugin", (b"\x7fELF", b"getCreators", b"edgebio"))
    write_atomic(out, build_plugin(include).read_bytes())


def _header_version(headers: Path) -> tuple[int, int]:
    text = (headers / "NvInferVersion.h").read_text(errors="replace")
    pattern = r"#define (?:NV_TENSORRT|TRT)_(MAJOR|MINOR)(?:_ENTERPRISE)? +(\d+)"
    numbers = dict(re.findall(pattern, text))
    return int(numbers.get("MAJOR", 0)), int(numbers.get("MINOR", 0))


def _compile(compiler: str, headers: Path) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "plugin.so")
        # Searched last, since naming /usr/include any earlier breaks libstdc++'s own includes.
        system = "-idirafter" if str(headers) in _HOMES else "-isystem"
        paths = f"-I{SOURCE}", system, headers, SOURCE / "plugin.cpp", "-o", output
        result = subprocess.run(
            [*shlex.split(compiler), *FLAGS, *paths, "-ldl"],
            capture_output=True,
            text=True,
            errors="replace",
        )
        if result.returncode:
            lines = result.stderr.splitlines() or [f"exit status {result.returncode}"]
            cause = next((line for line in lines if "error" in line), lines[-1])
            raise CheckError(f"the plugin does not compile against {headers}: {cause}")
        if result.stderr:
            log.warning("%s", result.stderr.strip())
        return output.read_bytes()
