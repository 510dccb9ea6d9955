"""One gallery under two models, and what its log can answer."""

import shutil
import time

import pytest

from edgebio.access.decision import Decision
from edgebio.access.door import Door
from edgebio.errors import CheckError, InputError
from edgebio.gallery import admin
from edgebio.gallery.card import Card
from tests.access.kit import ADA, BOB, CARD, STRANGER, calibrated, face


def test_a_new_model_keeps_people_cards_and_history(door, periocular_bundle, people, tmp_path):
    new, ada = calibrated(periocular_bundle, tmp_path / "new"), face(people, ADA)
    with pytest.raises(InputError, match="edgebio enroll BUNDLE DATA"):
        Door.open(new, door.gallery.path, create=False)
    with Door.open(new, door.gallery.path) as next_door:
        assert next_door.identify(*ada).detail == "nobody has a template for this model"
        assert next_door.enroll("Ada", people / ADA / "clip").card == CARD
        short = next_door.index.model[:12]
        assert [p.lacks for p in admin.list_people(door.gallery)] == [[], [short]]
        for either in (door, next_door):
            assert either.verify(CARD, *ada).subject == either.identify(*ada).subject == "Ada"
        lacking = next_door.verify("Bob", *face(people, BOB))
        assert (lacking.reason, lacking.score) == ("not enrolled", None)
        for mixed in (next_door.identify, lambda attempt: next_door.enroll("Cy", attempt)):
            with pytest.raises(InputError, match="another model"):
                mixed(door.attempt().load(*ada))
        assert admin.drop_model(door.gallery, short) == 1
        assert not next_door.verify(CARD, *ada) and not next_door.identify(*ada)
    assert door.verify(CARD, *ada)
    assert [e.action for e in admin.read_log(door.gallery, person="Ada")].count("enroll") == 2


def test_the_log_says_who_where_and_why_and_gives_no_name_away(door, bundle, people, tmp_path):
    start, ada = time.time(), face(people, ADA)
    with Door.open(bundle, door.gallery.path, reader="North gate") as north:
        north.verify(CARD, *face(people, STRANGER))
        north.verify(Card(4321, 98765), *ada)
        north.verify("Nemo Nobody", *ada)
        north.decide(
            "Ada", north.attempt().load(*ada), lambda _: Decision.denied("panel fault", "full")
        )
        with pytest.raises(CheckError):
            north.enroll("Mallory", people / ADA / "clip")
        with pytest.raises(CheckError):
            north.enroll("Mallory", ada[0] // 32, eyes=ada[1])
    door.gallery.set_card("Ada", Card(1234, 567890))
    events = admin.read_log(door.gallery, since=start)
    assert [(e.action, e.subject, e.reason, e.detail) for e in events] == [
        ("verify", "Ada", "no match", None),
        ("verify", None, "not enrolled", "card 4321:98765"),
        ("verify", "Nemo Nobody", "not enrolled", None),
        ("verify", "Ada", "panel fault", "full"),
        ("refuse", "Mallory", "lookalike", "the face belongs to Ada"),
        ("refuse", "Mallory", "unusable", "sample 1: too dark"),
        ("set card", "Ada", None, "from 212:7041 to 1234:567890"),
    ]
    assert [e.reader for e in events] == ["North gate"] * 6 + [None]
    assert events[0].score < events[0].threshold == 0.55 < events[3].score
    assert len(admin.read_log(door.gallery, until=start)) == 2
    assert admin.read_log(door.gallery, 1, person="Mallory") == events[5:6]
    with pytest.raises(InputError, match="Adda is not in"):
        admin.read_log(door.gallery, person="Adda")
    stored = b"".join(path.read_bytes() for path in tmp_path.glob("people.db*"))
    assert not [word for word in (b"Mallory", b"Nemo", b"98765", b"567890") if word in stored]
    admin.rotate(door.gallery)
    assert admin.read_log(door.gallery, since=start)[:7] == events
    door.remove("Ada")
    assert "Ada" not in str(admin.read_log(door.gallery))


def test_a_backup_moved_under_an_open_door(door, people, tmp_path):
    shutil.copy(door.gallery.path, saved := tmp_path / "saved.db")
    door.enroll("Cy", people / STRANGER / "clip")
    door.remove("Ada")
    assert door.identify(people / STRANGER / "clip")
    saved.replace(door.gallery.path)
    assert door.verify(CARD, *face(people, ADA)).reason == "not enrolled"
    door.enroll("Dee", people / "person-05/clip")
    assert door.identify(people / "person-05/clip").subject == "Dee"
    with pytest.raises(CheckError, match="belongs to Dee"):
        door.enroll("Eve", people / "person-05/clip")
