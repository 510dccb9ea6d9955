"""The `edgebio` command, and how errors become exit statuses."""

import errno
import io
import logging
import os
import sys
import warnings
from typing import Annotated

import typer

from edgebio.cli import (
    bench,
    calibrate,
    crop,
    demo,
    door,
    engine,
    evaluate,
    export,
    inspect,
    service,
    train,
)
from edgebio.cli.output import PrintableFormatter, printable
from edgebio.errors import OUT_OF_MEMORY, EdgebioError, InputError, MissingError, is_out_of_memory

_EXTRAS = {
    "torch": "all",
    "safetensors": "train",
    "huggingface_hub": "train",
    "triton": "onnx",
    "onnxsim": "onnx",
    "onnxscript": "onnx",
    "jinja2": "report",
    "osdp": "osdp",
    "serial": "osdp",
}

# Rich's help formatter would triple the time that `--help` takes.
app = typer.Typer(
    help="Take a biometric model to a door.",
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for commands in (
    demo,
    train,
    crop,
    export,
    calibrate,
    engine,
    bench,
    evaluate,
    door,
    service,
    inspect,
):
    app.add_typer(commands.app)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib import metadata

        typer.echo(f"edgebio {metadata.version('edgebio')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Show the version and exit."
        ),
    ] = False,
) -> None:
    pass


def main() -> None:
    """Run a command. Only a bug shows a traceback."""
    _set_up_output()
    try:
        app(prog_name="edgebio")
    except Exception as raised:
        error = _explain(raised)
        typer.echo(f"error: {printable(error)}", err=True)
        sys.exit(error.exit_status)


def _set_up_output() -> None:
    log, handler = logging.getLogger("edgebio"), logging.StreamHandler()
    handler.setFormatter(PrintableFormatter())
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A name that the locale cannot spell.
    # A damaged picture gets our own one-line error; the decoders need not add theirs.
    warnings.filterwarnings("ignore", module=r"PIL\.")
    os.environ.setdefault("OPENCV_LOG_LEVEL", "SILENT")


def _explain(error: Exception) -> EdgebioError:
    if isinstance(error, EdgebioError):
        return error
    if is_out_of_memory(error):
        return MissingError(OUT_OF_MEMORY)
    if isinstance(error, OSError):
        cause = f"{error.filename}: {error.strerror}" if error.filename else error.strerror or error
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            return MissingError(f"{cause}. Free some disk space, and repeat the command")
        return InputError(str(cause))
    if not isinstance(error, ModuleNotFoundError):
        raise error
    package = str(getattr(error, "name", "")).partition(".")[0]
    if package == "cv2":
        return MissingError(
            "OpenCV is missing. On a Jetson, run `sudo apt install nvidia-jetpack` and make the "
            "venv with --system-site-packages. In a container: pip install opencv-python-headless"
        )
    if package not in _EXTRAS:
        raise error
    return MissingError(
        f"this command needs {package}. In the edgebio checkout, run: "
        f"pip install '.[{_EXTRAS[package]}]'"
    )
