"""Access cards, and the Wiegand bits that a panel expects for one."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from edgebio.errors import InputError
from edgebio.tables import folded, read_table

MAX_RAW_BYTES = 10

LAYOUTS = {26: (8, 16), 34: (16, 16), 35: (12, 20), 37: (16, 19), 48: (22, 23)}
"""The bits of the facility code and of the number: H10301, H10306, Corporate 1000, H10304, and
48-bit Corporate 1000."""

CardFormat = int | Literal["raw"]
"""A length in `LAYOUTS`, or a raw identifier's own bytes."""

_LIST = "cards.csv"


@dataclass(frozen=True)
class Card:
    """A facility code and a card number, or else a raw identifier such as an ISO 14443 UID."""

    facility: int = 0
    number: int = 0
    raw: bytes | None = None

    def __post_init__(self) -> None:
        if self.raw is None:
            if not self.fits(48):
                raise InputError(
                    f"card {self}: a facility code goes up to 4194303 and a number to 8388607. "
                    "Write any other card as raw:HEX"
                )
        elif self.facility or self.number or not 0 < len(self.raw) <= MAX_RAW_BYTES:
            raise InputError(f"a raw card is 1 to {MAX_RAW_BYTES} bytes, and has no other number")

    def __str__(self) -> str:
        return f"raw:{self.raw.hex().upper()}" if self.raw else f"{self.facility}:{self.number}"

    @classmethod
    def parse(cls, text: str) -> "Card":
        """From `FACILITY:NUMBER` in decimal, or from `raw:HEX` or `0xHEX`."""
        if match := re.fullmatch(r"\s*([0-9]{1,20}):([0-9]{1,20})\s*", text):
            return cls(int(match[1]), int(match[2]))
        if match := re.fullmatch(r"\s*(?:raw:|0x){1,2}((?:[0-9a-f]{2}[ :-]?)+)\s*", text, re.I):
            return cls(raw=bytes.fromhex(re.sub("[:-]", "", match[1])))
        raise InputError(
            f"{text!r} is not a card. Write FACILITY:NUMBER, such as 212:7041, "
            "or raw: and two hex digits for each byte, such as raw:04A2B3C4"
        )

    def fits(self, bits: CardFormat) -> bool:
        """Whether that format holds all of this card."""
        if bits == "raw" or self.raw:
            return bits == "raw" and bool(self.raw)
        facility, number = LAYOUTS.get(bits, (0, 0))
        return (
            bool(number) and 0 <= self.facility < 1 << facility and 0 <= self.number < 1 << number
        )

    def wiegand(self, bits: CardFormat) -> bytes:
        """The frame with its parity bits, first bit highest, padded with zeros."""
        if not self.fits(bits):
            fitting = "raw" if self.raw else next(filter(self.fits, LAYOUTS))
            raise InputError(f"card {self} does not fit Wiegand-{bits}. Use --wiegand {fitting}")
        if bits == "raw":
            return self.raw or b""
        payload = f"{self.facility << LAYOUTS[bits][1] | self.number:0{sum(LAYOUTS[bits])}b}"
        if bits in (35, 48):
            frame = _corporate_1000(payload)
        else:
            # The two halves of H10304's odd payload share its middle bit.
            half = (len(payload) + 1) // 2
            frame = _even(payload[:half]) + payload + _odd(payload[-half:])
        return (int(frame, 2) << -bits % 8).to_bytes((bits + 7) // 8, "big")


def _corporate_1000(payload: str) -> str:
    """Two parity bits each cover two bits in every three, and the first covers the whole frame."""

    def pairs(bits: str, skipped: int) -> str:
        return "".join(bit for place, bit in enumerate(bits[::-1]) if place % 3 != skipped)

    body = _even(pairs(payload, 2)) + payload
    body += _odd(pairs(body, 0))
    return _odd(body) + body


def _even(bits: str) -> str:
    return str(bits.count("1") % 2)


def _odd(bits: str) -> str:
    return _even(bits + "1")


def find_cards(data: Path) -> Path | None:
    """A folder's `cards.csv`, in any letter case."""
    found = sorted(path for path in data.iterdir() if path.name.lower() == _LIST and path.is_file())
    if len(found) > 1:
        raise InputError(f"{data} holds both {found[0].name} and {found[1].name}. Keep one")
    return found[0] if found else None


def read_cards(path: Path) -> dict[str, Card]:
    """Cards by `name`, from the columns `facility` and `number`, or `raw`, or `card`."""
    cards: dict[str, Card] = {}
    rows = read_table(path, ["name"], any_of=[("facility", "number"), ("raw",), ("card",)])
    for line, (name, facility, number, raw, text) in rows.items():
        try:
            if raw and (facility or number):
                raise InputError(f"{name} is listed with two cards")
            if facility or number:
                text = f"{_digits('facility', facility)}:{_digits('number', number)}"
            elif raw:
                text = f"raw:{raw}"
            card = Card.parse(text) if text else None
            if card and not name:
                raise InputError(f"card {card} has no name beside it")
            if card and cards.setdefault(name, card) != card:
                raise InputError(f"{name} is listed with two cards")
        except InputError as error:
            raise InputError(f"{path}, line {line}: {error}") from None
    return cards


def cards_of(data: Path, people: Collection[str]) -> dict[str, Card]:
    """The cards that a folder lists, under the names of its `people` as those are spelled."""
    if not (path := find_cards(data)):
        return {}
    alike: dict[str, list[str]] = {}
    for person in people:
        alike.setdefault(folded(person), []).append(person)
    cards: dict[str, Card] = {}
    for name, card in read_cards(path).items():
        meant = alike.get(folded(name), [])
        if not meant:
            raise InputError(f"{path} lists {name}, who has no samples there")
        if len(meant) > 1 and name not in meant:
            raise InputError(f"{path} lists {name}. Write {' or '.join(meant)}")
        if cards.setdefault(name if name in meant else meant[0], card) != card:
            raise InputError(f"{path}: {name} is listed with two cards")
    return cards


def _digits(column: str, cell: str) -> str:
    """A whole number as a spreadsheet shows it: 12.0 in a column with a gap, or 7,041."""
    if whole := re.fullmatch(r"([0-9]+)([.,]00?)?", cell):
        return whole[1]
    # 7.000 is seven in one country and seven thousand in the next.
    if re.fullmatch(r"(?![0-9]+[.,]000$)[1-9][0-9]{0,2}([,.'\s][0-9]{3})+", cell):
        return re.sub("[^0-9]", "", cell)
    raise InputError(f"the {column} is {cell!r}, which is not a card's. Write it in plain digits")
