"""One model's templates as a matrix in memory, kept up to date row by row."""

from array import array

import numpy as np

from edgebio.arrays import Floats
from edgebio.gallery.person import ID_BYTES
from edgebio.gallery.records import Records


class TemplateIndex:
    """Use it only inside a transaction on its gallery, which keeps other threads out."""

    def __init__(self, model: str, dimensions: int) -> None:
        self.model = model
        self._matrix = np.empty((0, dimensions), np.float32)
        self._revision = b""
        self._clear()

    def templates(self, records: Records) -> Floats:
        """People x dimensions. Decrypts only the rows that changed since the last call."""
        if records.revision != self._revision:
            try:
                fresh = not self._newest
                self._catch_up(records)
                # Another file was put in place, in which the same numbers are other records.
                if not fresh and self._checksum != records.header.checksum:
                    self._clear()
                    self._catch_up(records)
            except BaseException:
                self._clear()
                raise
            self._revision = records.revision
        return self._matrix[: len(self.numbers)]

    def _clear(self) -> None:
        self.numbers = array("q")
        """The record behind each row of `templates`."""
        self._newest = self._erasures = 0
        self._revision, self._checksum = b"", bytes(ID_BYTES)

    def _catch_up(self, records: Records) -> None:
        erasures = records.erasures(self._erasures)
        self._erasures = erasures[-1][0] if erasures else self._erasures
        gone = {record: stamp for _, record, stamp in erasures if record <= self._newest}
        for row in np.flatnonzero(np.isin(self.numbers, list(gone)))[::-1] if gone else ():
            self._drop(row)
        stamps = list(gone.values())
        for record, stamp, vector in records.vectors(self.model, self._newest):
            self._newest = record
            stamps.append(stamp)
            if vector is not None:
                if (used := len(self.numbers)) == len(self._matrix):
                    # Spare rows cost no memory until they are written.
                    rows = 2 * max(len(records), used)
                    grown = np.empty((rows, self._matrix.shape[1]), np.float32)
                    grown[:used] = self._matrix
                    self._matrix = grown
                self._matrix[used] = vector
                self.numbers.append(record)
        self._checksum = records.header.toggle(self._checksum, stamps)

    def _drop(self, row: int) -> None:
        last = len(self.numbers) - 1
        self._matrix[row], self.numbers[row] = self._matrix[last], self.numbers[last]
        self._matrix[last] = 0
        self.numbers.pop()
