"""A gallery's one header row: its identity, its models, and a checksum of who is in it."""

import hmac
from collections.abc import Iterable
from typing import NamedTuple

import msgspec
import numpy as np
from cryptography.hazmat.primitives import ciphers

from edgebio.gallery.keys import Cipher
from edgebio.gallery.person import ID_BYTES

FORMAT = 2
SECRET_BYTES = 32

Clock = dict[bytes, int]
"""For each gallery's id, the generation up to which its revocations are known."""


class Header(NamedTuple):
    """What the header row holds, and the key that opened it."""

    cipher: Cipher
    secret: bytes
    """Keys the hashes by which names and cards are found, and ties each row to this gallery."""
    id: bytes
    generation: int
    """Rises with each change."""
    models: tuple[str, ...]
    """Their ids."""
    seen: Clock
    """The other galleries that this one was synced or restored from."""
    checksum: bytes = bytes(ID_BYTES)
    """Of every row's stamp; see `toggle`."""

    @property
    def clock(self) -> Clock:
        return self.seen | {self.id: self.generation}

    def derive(self, label: bytes) -> bytes:
        return hmac.digest(self.secret, label, "sha256")

    def toggle(self, checksum: bytes, stamps: Iterable[bytes]) -> bytes:
        """Add stamps to a checksum, or take them out of it.

        It is the XOR of the stamps under AES, so that a change costs one block however large the
        gallery is, and nobody without the key can find another set with the same checksum.
        """
        block = ciphers.Cipher(
            ciphers.algorithms.AES(self.derive(b"checksum")), ciphers.modes.ECB()
        )
        whole = b"".join(s for s in stamps if isinstance(s, bytes) and len(s) == ID_BYTES)
        words = np.frombuffer(checksum + block.encryptor().update(whole), np.uint64)
        return np.bitwise_xor.reduce(words.reshape(-1, 2)).tobytes()

    def seal(self) -> bytes:
        # The second of each pair is a raise of the thresholds, which a door works out for itself.
        models = [(model, None) for model in self.models]
        plain = msgspec.msgpack.encode(self._replace(models=models)[1:])  # type: ignore[arg-type]
        return self.cipher.seal(plain, context(FORMAT))

    @classmethod
    def unpack(cls, cipher: Cipher, plain: bytes) -> "Header":
        secret, identity, generation, stored, *rest = msgspec.msgpack.decode(plain)
        models = tuple(model for model, _ in stored)
        return cls(cipher, secret, identity, generation, models, *rest)


def context(version: int) -> bytes:
    """The header's associated data."""
    return b"edgebio gallery %d" % version


def latest(*clocks: Clock) -> Clock:
    return {key: max(clock.get(key, 0) for clock in clocks) for one in clocks for key in one}
