"""Access cards, and the Wiegand bits that a panel expects for one."""

import re
from dataclasses import dataclass
from pathlib import Path

from edgebio.errors import InputError
from edgebio.tables import read_table


@dataclass(frozen=True)
class Card:
    """A facility code and a card number, 16 bits each."""

    facility: int
    number: int

    def __post_init__(self) -> None:
        if not (0 <= self.facility <= 0xFFFF and 0 <= self.number <= 0xFFFF):
            raise InputError(f"card {self}: the facility code and the number go up to 65535")

    def __str__(self) -> str:
        return f"{self.facility}:{self.number}"

    @classmethod
    def parse(cls, text: str) -> "Card":
        """From `FACILITY:NUMBER`, in decimal."""
        match = re.fullmatch(r"\s*([0-9]{1,20}):([0-9]{1,20})\s*", text)
        if not match:
            raise InputError(f"{text!r} is not a card. Write FACILITY:NUMBER, such as 212:7041")
        return cls(int(match[1]), int(match[2]))

    def wiegand(self, bits: int) -> bytes:
        """Even parity, facility, number and odd parity, first bit highest, padded with zeros."""
        payload, half = self.facility << 16 | self.number, (bits - 2) // 2
        if payload >> 2 * half:
            raise InputError(f"card {self} does not fit Wiegand-{bits}. Use --wiegand 34")
        even = (payload >> half).bit_count() % 2
        odd = 1 - (payload % (1 << half)).bit_count() % 2
        frame = even << bits - 1 | payload << 1 | odd
        return (frame << -bits % 8).to_bytes((bits + 7) // 8, "big")


def read_cards(path: Path) -> dict[str, Card]:
    """Cards by name, from a list with the columns `name`, `facility` and `number`."""
    cards: dict[str, Card] = {}
    for line, (name, facility, number) in read_table(path, ("name", "facility", "number")).items():
        try:
            # A column with a gap in it is saved by data frames as 12.0.
            text = f"{facility.removesuffix('.0')}:{number.removesuffix('.0')}"
            card = Card.parse(text) if facility or number else None
            if card and cards.setdefault(name, card) != card:
                raise InputError(f"{name} is listed with two cards")
        except InputError as error:
            raise InputError(f"{path}, line {line}: {error}") from None
    return cards
