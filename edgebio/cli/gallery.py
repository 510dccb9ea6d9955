"""`edgebio gallery`: manage people and keys."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from edgebio.cli.output import JsonFlag, print_json, print_table

if TYPE_CHECKING:
    from edgebio.gallery.store import Gallery

app = typer.Typer(help="Manage people and keys.", no_args_is_help=True)

GalleryOption = Annotated[Path, typer.Option("--gallery", help="The gallery file.")]
KeyOption = Annotated[
    Path | None,
    typer.Option("--key", help="The key file; by default a systemd credential, or GALLERY.key."),
]
NameArgument = Annotated[str, typer.Argument(metavar="NAME")]


@app.command("list")
def list_people(gallery: GalleryOption, key: KeyOption = None, as_json: JsonFlag = False) -> None:
    """List who is enrolled."""
    from edgebio.gallery import admin

    with _open(gallery, key) as opened:
        _show_rows("people", admin.list_people(opened), as_json)


@app.command()
def remove(
    names: Annotated[list[str], typer.Argument(metavar="NAME...")],
    gallery: GalleryOption,
    key: KeyOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Erase people. A running service denies them at once."""
    with _open(gallery, key) as opened:
        _show({"removed": opened.remove(names)}, as_json)


@app.command()
def set_card(
    name: NameArgument,
    card: Annotated[str, typer.Argument(metavar="FACILITY:NUMBER|none")],
    gallery: GalleryOption,
    key: KeyOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Give a person another card, or take theirs away."""
    from edgebio.gallery.card import Card

    with _open(gallery, key) as opened:
        opened.set_card(name, None if card == "none" else Card.parse(card))
    _show({"name": name, "card": None if card == "none" else card}, as_json)


@app.command()
def backup(
    out: Annotated[Path, typer.Argument(metavar="BACKUP", help="A new file.")],
    gallery: GalleryOption,
    key: KeyOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Write an encrypted copy. Keep a copy of the key too, somewhere else."""
    from edgebio.gallery import admin

    with _open(gallery, key) as opened:
        _show({"people": admin.backup(opened, out), "backup": out, "key": opened.key}, as_json)


@app.command()
def restore(
    source: Annotated[Path, typer.Argument(metavar="BACKUP")],
    gallery: GalleryOption,
    key: KeyOption = None,
    backup_key: Annotated[
        Path | None, typer.Option(help="The backup's key file, if it is not the gallery's.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Bring back missing or damaged people, but nobody who was removed."""
    from edgebio.gallery import admin

    _show(vars(admin.restore(source, gallery, key, backup_key)), as_json)


@app.command()
def rotate(gallery: GalleryOption, key: KeyOption = None, as_json: JsonFlag = False) -> None:
    """Encrypt everything under a new key."""
    from edgebio.gallery import admin

    with _open(gallery, key) as opened:
        _show({"people": admin.rotate(opened), "key": opened.key}, as_json)


@app.command()
def check(
    gallery: GalleryOption,
    erase_damaged: Annotated[
        bool, typer.Option("--erase-damaged", help="Erase the records that fail.")
    ] = False,
    key: KeyOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Check every record. Exits 1 if any is damaged."""
    from edgebio.gallery import admin

    with _open(gallery, key) as opened:
        counts = admin.check(opened, erase_damaged=erase_damaged)
    _show(counts, as_json)
    raise typer.Exit(1 if counts.get("damaged") else 0)


@app.command()
def log(
    gallery: GalleryOption,
    last: Annotated[int, typer.Option(min=1, help="How many events.")] = 50,
    key: KeyOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Show the audit log."""
    from edgebio.gallery import admin

    with _open(gallery, key) as opened:
        _show_rows("events", admin.read_log(opened, last), as_json)


@app.command()
def unlock(
    gallery: GalleryOption,
    name: Annotated[str | None, typer.Argument(metavar="[NAME]")] = None,
    key: KeyOption = None,
    as_json: JsonFlag = False,
) -> None:
    """End a person's lockout, or with no name the lockout of identify."""
    from edgebio.gallery import admin

    with _open(gallery, key) as opened:
        admin.unlock(opened, name)
    _show({"unlocked": name or "identify"}, as_json)


def _open(gallery: Path, key: Path | None) -> "Gallery":
    from edgebio.gallery.store import Gallery

    return Gallery(gallery, key)


def _show(result: Mapping[str, object], as_json: bool) -> None:
    if as_json:
        print_json(result)
    else:
        print_table((name.replace("_", " "), _cell(value)) for name, value in result.items())


def _show_rows(what: str, rows: Sequence[object], as_json: bool) -> None:
    if as_json:
        print_json({what: rows})
    elif rows:
        print_table(([*map(_cell, vars(row).values())] for row in rows), [*vars(rows[0])])
    else:
        typer.echo(f"no {what}")


def _cell(value: object) -> object:
    return "-" if value is None else f"{value:.3f}" if isinstance(value, float) else value
