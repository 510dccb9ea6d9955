"""Ask a running service how it is."""

import socket
from pathlib import Path

from edgebio.errors import CheckError
from edgebio.service.protocol import STATUS_REQUEST, Reply, read_status

_TIMEOUT_SECONDS = 5.0


def ask_status(path: Path) -> Reply:
    """Its `health` is set. Raises `CheckError` if no service answers."""
    with socket.socket(socket.AF_UNIX) as connection, connection.makefile("rb") as stream:

        def read(size: int) -> memoryview:
            if len(data := stream.read(size)) < size:
                raise ConnectionAbortedError("it hung up")
            return memoryview(data)

        try:
            connection.settimeout(_TIMEOUT_SECONDS)
            connection.connect(str(path))
            connection.sendall(STATUS_REQUEST)
            return read_status(read)
        except OSError as error:
            denied = isinstance(error, PermissionError)
            advice = "Join the socket's group" if denied else "Is edgebio serve running there?"
            raise CheckError(f"no answer on {path}: {error.strerror or error}. {advice}") from None
