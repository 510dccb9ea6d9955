"""Validated settings, and the TOML recipes that override them."""

import re
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from edgebio.errors import InputError
from edgebio.files import read_text

_MOST_DOTS = 1000
_TOO_DEEP = "nested too deeply to be a recipe"


class Record(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """An immutable value whose decoding refuses unknown keys and wrong types."""


R = TypeVar("R", bound=Record)


def load_recipe(path: Path | None, defaults: R, **options: Any) -> R:
    """`defaults`, overridden by the TOML file, then by each of `options` that is not None."""
    settings = msgspec.to_builtins(defaults)
    try:
        if path is not None:
            settings = _merge(settings, msgspec.toml.decode(_text(path)))
        given = {key: value for key, value in options.items() if value is not None}
        return msgspec.convert(_merge(settings, given), type(defaults))
    except msgspec.MsgspecError as error:
        raise InputError(f"{path or 'settings'}: {error}") from None
    except RecursionError:
        raise InputError(f"{path}: {_TOO_DEEP}") from None
    except ValueError as error:
        raise InputError(f"{path}: a value cannot be read ({error})") from None


def _text(path: Path) -> str:
    if not (text := read_text(path)).strip():
        raise InputError(f"{path}: the file is empty")
    # The parser's memory grows with the square of the parts in a dotted key.
    if any(line.count(".") > _MOST_DOTS for line in text.split("\n")):
        raise InputError(f"{path}: {_TOO_DEEP}")
    return re.sub(r"\r\n?", "\n", text)


def _merge(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in changes.items():
        nested = isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = _merge(base[key], value) if nested else value
    return merged
