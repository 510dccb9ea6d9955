"""One enrolled person, and the bytes that are sealed for them."""

import os
import unicodedata
from collections.abc import Container, Mapping
from typing import NamedTuple

import msgspec
import numpy as np

from edgebio.arrays import Floats
from edgebio.errors import InputError
from edgebio.gallery.card import Card
from edgebio.limits import MAX_NAME_LENGTH

ID_BYTES = 16


class Template(NamedTuple):
    """A person's face under one model."""

    embeddings: int
    weight: float
    """The length of the sum of the embeddings, so that more can be added to the mean."""
    vector: Floats


class Person(NamedTuple):
    """The serial and the two ids are never used again, so revoking one revokes it everywhere."""

    name: str
    card: Card | None
    serial: bytes
    """Random, and the same from enrolment to removal: all that the audit log knows of them."""
    enrolled: int
    """Seconds since 1970."""
    templates: Mapping[str, Template]
    """By model id."""
    face_id: bytes
    """Lasts until the face is replaced."""
    card_id: bytes = b""
    """Lasts while they hold this card."""
    face_replaced: bool = False
    """Whether another face was once enrolled under this name."""
    migrated: bool = False
    """Whether they come from format 1, which kept no record of revoked cards."""

    def __repr__(self) -> str:
        return f"Person({self.name!r})"

    @property
    def ids(self) -> set[bytes]:
        return {self.serial, self.face_id, self.card_id} - {b""}

    def with_card(self, card: Card | None) -> "Person":
        if card == self.card:
            return self
        return self._replace(card=card, card_id=new_id() if card else b"")

    def without_face(self) -> "Person":
        return self._replace(templates={}, face_id=new_id(), face_replaced=True)

    def without(self, revoked: Container[bytes]) -> "Person | None":
        """What is left of them once these ids are revoked."""
        if self.serial in revoked:
            return None
        person = self.without_face() if self.face_id in revoked else self
        return person.with_card(None) if self.card_id in revoked else person

    def pack(self) -> bytes:
        templates = {
            model: (t.embeddings, t.weight, t.vector.astype("<f4").tobytes())
            for model, t in sorted(self.templates.items())
        }
        card = self.card and (self.card.facility, self.card.number, self.card.raw)
        return msgspec.msgpack.encode((templates, self.name, card, self.enrolled, *self[5:]))

    @classmethod
    def unpack(cls, plain: bytes, serial: bytes) -> "Person":
        stored, name, card, enrolled, *rest = msgspec.msgpack.decode(plain)
        templates = {
            model: Template(embeddings, weight, np.frombuffer(vector, "<f4"))
            for model, (embeddings, weight, vector) in stored.items()
        }
        return cls(name, card and Card(*card), serial, enrolled, templates, *rest)


def unpack_vector(plain: bytes, model: str) -> Floats | None:
    """One template of a packed person, at a third of the cost of `Person.unpack`."""
    template = msgspec.msgpack.decode(plain)[0].get(model)
    return template and np.frombuffer(template[2], "<f4")


def new_id() -> bytes:
    return os.urandom(ID_BYTES)


def clean_name(name: str) -> str:
    """The one spelling under which a name is stored and found."""
    if len(name) <= 4 * MAX_NAME_LENGTH:
        name = unicodedata.normalize("NFC", name).strip()
    if not 0 < len(name) <= MAX_NAME_LENGTH:
        raise InputError(f"a name has 1 to {MAX_NAME_LENGTH} characters")
    if not name.isprintable() and any(unicodedata.category(c) in ("Cc", "Cs") for c in name):
        raise InputError(f"{name!a}: a name is UTF-8 text with no control characters")
    return name
