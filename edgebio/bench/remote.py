"""`edgebio bench --host`: copy, build and measure over one connection of the system's ssh."""

import io
import re
import shlex
import shutil
import subprocess
import tarfile
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import cv2
import msgspec
from msgspec.structs import replace

from edgebio.bench.default import default_bundle
from edgebio.bench.frames import Footage
from edgebio.bench.report import BenchReport
from edgebio.bench.run import Machine, footage_for
from edgebio.bundle.folder import MANIFEST, Bundle
from edgebio.bundle.manifest import MODEL, Precision
from edgebio.errors import CheckError, InputError, MissingError
from edgebio.progress import log
from edgebio.vision.frame import Eyes

_ADDRESS = re.compile(r"(ssh://)?(\w[\w.+-]*@)?[\w\[:][\w.:%\[\]-]*")
"""Nothing that ssh could take for an option, or a ProxyCommand's shell for a command."""

_REPORT_FOLLOWS = "edgebio-report"
_SSH_FAILED, _NOT_FOUND = 255, 127


@dataclass(frozen=True)
class Host:
    """A board, and how to reach edgebio on it."""

    address: str
    program: str = "edgebio"
    ssh_config: Path | None = None

    def command(self, script: str) -> list[str]:
        """Runs a POSIX script there, whatever the login shell is."""
        if not _ADDRESS.fullmatch(self.address):
            raise InputError(f"{self.address!r} is not a host. Use --host user@board")
        if not shutil.which("ssh"):
            raise MissingError("--host needs ssh. Install it: sudo apt install openssh-client")
        config = ["-F", str(self.ssh_config)] if self.ssh_config else []
        return ["ssh", "-T", *config, "--", self.address, shlex.join(["sh", "-c", script])]


def bench_remote(
    host: Host,
    bundle: Path | None,
    *,
    device: Machine,
    precision: Precision | None,
    input: Path | None,
    runs: int,
    idle_ms: float,
) -> BenchReport:
    """Like `bench`. The board gets the bundle and the frames in a folder that is then removed."""
    device = "jetson" if device == "auto" else device
    chosen = ["--precision", precision] if precision else []
    options = ["--json", "--device", device, "--runs", str(runs), "--idle-ms", str(idle_ms)]
    # ssh starts in the home folder, and quoting would keep the shell from expanding a tilde.
    program = shlex.quote(re.sub(r"^~/", "./", host.program))
    steps = [
        "set -e",
        f"command -v -- {program} >/dev/null || exit {_NOT_FOUND}",
        'work=$(mktemp -d "${TMPDIR:-/tmp}/edgebio-bench.XXXXXX")',
        "trap 'rm -rf \"$work\"' EXIT",
        "trap 'exit 1' HUP INT PIPE TERM",
        'tar -xf - -C "$work"',
        f'{program} build-engine "$work/bundle" {shlex.join(chosen)} >&2'
        if device != "cpu"
        else ":",
        f"echo {_REPORT_FOLLOWS}",
        f'{program} bench "$work/bundle" {shlex.join(options + chosen)}'
        + (' --input "$work/input"' if input else ""),
    ]
    command = host.command("; ".join(steps))
    opened = Bundle.open(bundle) if bundle else default_bundle(build=False)
    opened.graph(MODEL, precision or "fp32")
    footage = footage_for(opened, input, runs)
    with tempfile.TemporaryFile() as archive:
        with tarfile.open(fileobj=archive, mode="w") as tar:
            for name, content in _payload(opened, footage if input else None):
                member = tarfile.TarInfo(name)
                member.size = len(content)
                tar.addfile(member, io.BytesIO(content))
        archive.seek(0)
        log.info("Copying the bundle to %s", host.address)
        output = _run(host, command, archive)
    try:
        report = msgspec.json.decode(
            output.rpartition(_REPORT_FOLLOWS.encode())[2], type=BenchReport
        )
    except msgspec.MsgspecError as error:
        raise MissingError(
            f"{host.address} sent no report that this edgebio reads ({error}). "
            "Install the same version on both"
        ) from None
    return replace(
        report, bundle=str(opened.root), input=footage.name, unreadable=footage.unreadable
    )


def _payload(bundle: Bundle, footage: Footage | None) -> Iterator[tuple[str, bytes]]:
    """The bundle less its engines, and of the input only the frames that are timed."""
    yield f"bundle/{MANIFEST}", (bundle.root / MANIFEST).read_bytes()
    for file in bundle.manifest.files:
        yield f"bundle/{file}", bundle.path(file).read_bytes()
    if footage:
        rows = [",".join(["path", *Eyes._fields])]
        for index, (pixels, eyes) in enumerate(footage.frames):
            yield f"input/{index}.png", cv2.imencode(".png", pixels)[1].tobytes()
            if eyes:
                rows.append(",".join([f"{index}.png", *(f"{value:.6f}" for value in eyes)]))
        yield "input/eyes.csv", "\n".join(rows).encode()


def _run(host: Host, command: list[str], archive: IO[bytes]) -> bytes:
    """The board's standard output. Its progress is passed on, and its error becomes ours."""
    last = ""
    with (
        tempfile.TemporaryFile() as output,
        subprocess.Popen(command, stdin=archive, stdout=output, stderr=subprocess.PIPE) as ssh,
    ):
        assert ssh.stderr
        try:
            for line in ssh.stderr:
                if text := "".join(filter(str.isprintable, line.decode(errors="replace"))).strip():
                    last = text
                    if not text.startswith("error: "):
                        log.info("%s: %s", host.address, text)
            status = ssh.wait()
        finally:
            ssh.kill()
        if not status:
            output.seek(0)
            return output.read()
    if status == _SSH_FAILED:
        raise MissingError(f"ssh failed ({last}). Check that this works: ssh {host.address}")
    if status == _NOT_FOUND:
        raise MissingError(
            f"{host.address} has no {host.program!r} in its PATH. Install edgebio there and name "
            "it, such as: --remote-edgebio edgebio/.venv/bin/edgebio"
        )
    kind = {2: InputError, 3: MissingError}.get(status, CheckError)
    raise kind(f"on {host.address}: {last.removeprefix('error: ') or f'exit status {status}'}")
