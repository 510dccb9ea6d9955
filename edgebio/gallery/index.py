"""A gallery's templates as one matrix in memory, kept up to date row by row."""

import numpy as np

from edgebio.arrays import Floats
from edgebio.gallery.records import Records


class TemplateIndex:
    """Use it only inside a transaction on its gallery, which keeps other threads out."""

    def __init__(self, dimensions: int) -> None:
        self.numbers: list[int] = []
        """The record behind each row of `templates`."""
        self._matrix = np.empty((0, dimensions), np.float32)
        self._secret = self._revision = b""

    def templates(self, records: Records) -> Floats:
        """People x dimensions. Decrypts only the rows that changed since the last call."""
        if records.revision != self._revision:
            if records.header.secret != self._secret:
                self._secret, self.numbers = records.header.secret, []
            self._catch_up(records)
            self._revision = records.revision
        return self._matrix[: len(self.numbers)]

    def _catch_up(self, records: Records) -> None:
        fresh = set(records.numbers(after=max(self.numbers, default=0)))
        if len(self.numbers) + len(fresh) != len(records):
            live = set(records.numbers())
            fresh = live.difference(self.numbers)
            for row in reversed(range(len(self.numbers))):
                if self.numbers[row] not in live:
                    self._drop(row)
        if not fresh:
            return
        used, needed = len(self.numbers), len(self.numbers) + len(fresh)
        if needed > len(self._matrix):
            # Spare rows cost no memory until they are written.
            grown = _aligned(2 * needed, self._matrix.shape[1])
            grown[:used] = self._matrix[:used]
            self._matrix = grown
        for record, person in records.people(min(fresh)):
            if record in fresh:
                self._matrix[len(self.numbers)] = person.template
                self.numbers.append(record)

    def _drop(self, row: int) -> None:
        last = len(self.numbers) - 1
        self._matrix[row], self.numbers[row] = self._matrix[last], self.numbers[last]
        self._matrix[last] = 0
        self.numbers.pop()


def _aligned(rows: int, columns: int) -> Floats:
    """Starts on a cache line, where the product runs a tenth faster than at malloc's 16 bytes."""
    flat = np.empty(rows * columns + 16, np.float32)
    start = -flat.ctypes.data % 64 // 4
    return flat[start : start + rows * columns].reshape(rows, columns)
