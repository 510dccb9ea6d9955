"""The Unix socket: a thread for each client, and bounds on what a client can hold up."""

import mmap
import os
import select
import socket
import struct
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from time import monotonic, sleep

from edgebio.errors import InputError
from edgebio.files import locked

MAX_CLIENTS = 32
STALL_SECONDS = 5.0
"""The longest that a header, a frame or a reply may take to cross the socket."""

_IDLE_MS = 1000


class Peer:
    """One client."""

    def __init__(self, connection: socket.socket) -> None:
        self._socket = connection
        # The kernel's timeouts let a whole frame arrive in one call; Python's poll for each piece.
        limit = struct.pack("ll", *divmod(round(STALL_SECONDS * 1e6), 10**6))
        for option in (socket.SO_RCVTIMEO, socket.SO_SNDTIMEO):
            connection.setsockopt(socket.SOL_SOCKET, option, limit)
        self._buffer = _pages(mmap.PAGESIZE)
        self._poll = select.poll()
        self._poll.register(connection, select.POLLIN)
        credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        self.uid: int = struct.unpack("iII", credentials)[1]
        self.waiting_since = monotonic()
        """When the service began to wait for this client; infinite while it works for it."""

    def wait(self) -> None:
        """Block until the next request starts. An idle client has no time limit."""
        self.waiting_since = monotonic()
        if not self._poll.poll(_IDLE_MS):
            self._buffer.madvise(mmap.MADV_DONTNEED)
            self._poll.poll()

    def wait_for_end(self) -> None:
        """Block until a subscriber speaks or leaves. It owes us nothing, so it keeps its place."""
        self.waiting_since = float("inf")
        self._buffer.madvise(mmap.MADV_DONTNEED)
        self._poll.poll()

    def read(self, size: int) -> memoryview:
        """See `protocol.Read`."""
        if size > len(self._buffer):
            self._buffer = _pages(size)
        self.waiting_since = monotonic()
        if size and self._socket.recv_into(self._buffer, size, socket.MSG_WAITALL) < size:
            raise ConnectionAbortedError
        self.waiting_since = float("inf")
        return memoryview(self._buffer)[:size]

    def write(self, reply: bytes) -> None:
        self.waiting_since = monotonic()
        self._socket.sendall(reply)

    def offer(self, message: bytes) -> None:
        """Write without waiting. A client that has let its socket fill up is dropped."""
        with suppress(OSError):
            if self._socket.send(message, socket.MSG_DONTWAIT) == len(message):
                return
        self.drop()

    def gone(self) -> bool:
        """Whether the client has hung up, as it does to cancel and when its timeout ends."""
        return any(events & select.POLLHUP for _, events in self._poll.poll(0))

    def drop(self) -> None:
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)


def _pages(size: int) -> mmap.mmap:
    """Memory that can go back to the kernel at once; malloc would keep it for this thread."""
    return mmap.mmap(-1, size, mmap.MAP_PRIVATE)


@contextmanager
def listening(path: Path, converse: Callable[[Peer], None]) -> Iterator[None]:
    """Serve `path`, for its owner and group alone, while the block runs."""
    peers: set[Peer] = set()
    slots, closing = threading.Semaphore(MAX_CLIENTS), threading.Event()

    def attend(connection: socket.socket, peer: Peer) -> None:
        try:
            with suppress(OSError):
                converse(peer)
        finally:
            peers.discard(peer)
            connection.close()
            slots.release()

    def accept() -> None:
        while not closing.is_set():
            try:
                connection, _ = server.accept()
            except OSError:
                sleep(0.01)
                continue
            # Idle or slow clients must not keep a new one out, so the slowest makes way.
            free = slots.acquire(blocking=False)
            while not free and not closing.is_set():
                slowest = min(peers.copy(), key=lambda peer: peer.waiting_since, default=None)
                if slowest and monotonic() - slowest.waiting_since > 0.05:
                    slowest.drop()
                free = slots.acquire(timeout=0.05)
            peers.add(peer := Peer(connection))
            threading.Thread(target=attend, args=(connection, peer), daemon=True).start()

    with socket.socket(socket.AF_UNIX) as server:
        _bind(server, path)
        acceptor = threading.Thread(target=accept, daemon=True)
        acceptor.start()
        try:
            yield
        finally:
            path.unlink(missing_ok=True)
            closing.set()
            server.shutdown(socket.SHUT_RDWR)
            acceptor.join()
            for peer in peers.copy():
                peer.drop()


def _bind(server: socket.socket, path: Path) -> None:
    if len(os.fsencode(path)) > 107:
        raise InputError(f"{path}: a socket's path is at most 107 bytes. Choose a shorter --socket")
    with locked(path.parent):
        if path.is_socket():
            with socket.socket(socket.AF_UNIX) as probe, suppress(BlockingIOError):
                probe.setblocking(False)
                try:
                    probe.connect(str(path))
                except ConnectionRefusedError:
                    path.unlink()
        if os.path.lexists(path):
            raise InputError(f"{path} is in use. Stop what serves it, or choose another --socket")
        server.bind(str(path))
        # Nobody can connect before `listen`, so the umask's mode is never exposed.
        path.chmod(0o660)
        server.listen(MAX_CLIENTS)
