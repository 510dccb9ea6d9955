"""What the gallery's tests share: enrolment without a model, damage, and a writer of format 1."""

import hmac
import os
import sqlite3
import struct
from contextlib import closing
from types import SimpleNamespace

from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from edgebio.access.decision import Policy
from edgebio.access.enroller import Enroller
from edgebio.access.enrolment import Enrolment, PendingEnrolment
from edgebio.access.site_matcher import SiteMatcher
from edgebio.bundle.thresholds import Thresholds
from edgebio.gallery.index import TemplateIndex
from edgebio.gallery.store import Gallery
from edgebio.recognition.matcher import Matcher
from tests.access.kit import CALIBRATION, vector


def pipeline_of(model):
    """As much of a pipeline as the door's rules look at."""
    manifest = SimpleNamespace(model_id=model, thresholds=Thresholds(CALIBRATION), networks={})
    bundle = SimpleNamespace(require_threshold=lambda: CALIBRATION, manifest=manifest)
    return SimpleNamespace(bundle=bundle, matcher=Matcher(bundle, None), dimensions=64)


def enroll(path, name, face=None, card=None, model="model", key=None, **rules):
    """The door's own rules, on the template that follows from the text `face`."""
    pending = PendingEnrolment(Enrolment(name, card, 1), vector(face or name))
    with Gallery(path, key, model, create=True) as gallery:
        with gallery.read() as records:
            site = SiteMatcher(pipeline_of(model), records)
        Enroller(site, gallery, TemplateIndex(model, 64), Policy(), **rules).admit([pending])
    return pending.report


def face_of(seed):
    return tuple(vector(seed)[:3].round(4).tolist())


def contents(path, key=None):
    """Each intact person's card, and their face under each model."""
    with Gallery(path, key) as gallery, gallery.read() as records:
        return {
            p.name: (
                p.card,
                {m: tuple(t.vector[:3].round(4).tolist()) for m, t in p.templates.items()},
            )
            for _, p in records.scan()
            if p
        }


def sql(path, script):
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        if script.startswith("SELECT"):
            return connection.execute(script).fetchall()
        return connection.executescript(script)


def flip_a_bit(path, name):
    with Gallery(path) as gallery, gallery.read() as records:
        where = f"WHERE number = {records.locate(name)}"
    sealed = bytearray(sql(path, f"SELECT sealed FROM records {where}")[0][0])
    sealed[20] ^= 1
    sql(path, f"UPDATE records SET sealed = x'{sealed.hex()}' {where}")


def write_format_1(path, names, model="model"):
    """From the manual of release 688b6e9, with none of today's code."""
    key, secret = os.urandom(32), os.urandom(32)
    (key_file := path.with_name(f"{path.name}.key")).touch(0o600)
    key_file.write_text(f"active {key.hex()}\n")

    def seal(plain, context):
        return (nonce := os.urandom(12)) + AESGCM(key).encrypt(nonce, plain, context)

    with closing(sqlite3.connect(path)) as connection, connection:
        connection.executescript(
            f"PRAGMA application_id={int.from_bytes(b'EBIO', 'big')}; PRAGMA user_version=1;"
            "CREATE TABLE header (sealed BLOB NOT NULL);"
            "CREATE TABLE records (number INTEGER PRIMARY KEY, sealed BLOB NOT NULL);"
            "CREATE TABLE people (record INTEGER PRIMARY KEY, name BLOB NOT NULL UNIQUE,"
            " card BLOB UNIQUE, serial BLOB NOT NULL);"
            "CREATE TABLE removed (token BLOB PRIMARY KEY) WITHOUT ROWID"
        )
        header = seal(secret + model.encode(), b"edgebio gallery 1")
        connection.execute("INSERT INTO header VALUES (?)", (header,))
        for number, name in enumerate(names, 1):
            token = hmac.digest(secret, f"name {name}".encode(), "sha256")[:16]
            fields = secret, model.encode(), token, b"", (serial := os.urandom(16))
            plain = struct.pack("<qIf?HHH", 0, 1, 1.0, False, 0, 0, len(name.encode()))
            plain += name.encode() + vector(name).astype("<f4").tobytes()
            sealed = seal(plain, b"".join(b"%d:%b" % (len(field), field) for field in fields))
            connection.execute("INSERT INTO records VALUES (?, ?)", (number, sealed))
            connection.execute("INSERT INTO people VALUES (?, ?, NULL, ?)", (number, token, serial))
