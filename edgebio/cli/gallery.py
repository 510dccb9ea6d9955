"""`edgebio gallery`: manage people and keys."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from edgebio.cli.output import JsonFlag, print_json, print_table, printable

if TYPE_CHECKING:
    from edgebio.gallery.store import Gallery

app = typer.Typer(help="Manage people and keys.", no_args_is_help=True)

_ITEMS_SHOWN = 50

GalleryOption = Annotated[Path, typer.Option("--gallery", help="The gallery file.")]
KeyOption = Annotated[
    Path | None,
    typer.Option("--key", help="The key file; by default a systemd credential, or GALLERY.key."),
]
NameArgument = Annotated[str, typer.Argument(metavar="NAME")]


@app.command("list")
def list_people(gallery: GalleryOption, key: KeyOption = None, as_json: JsonFlag = False) -> None:
    """List who is enrolled, and who lacks a template for one of the gallery's models."""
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
    card: Annotated[str, typer.Argument(metavar="FACILITY:NUMBER|raw:HEX|none")],
    gallery: GalleryOption,
    key: KeyOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Give a person another card, or take theirs away."""
    from edgebio.gallery.card import Card

    parsed = None if card.lower() == "none" else Card.parse(card)
    with _open(gallery, key) as opened:
        opened.set_card(name, parsed)
    _show({"name": name, "card": parsed and str(parsed)}, as_json)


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
    trust_backup: Annotated[
        bool, typer.Option("--trust-backup", help="Add people who may have been revoked since.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Bring back missing or damaged people, but nothing that was revoked.

    Exits 1 if a record is still damaged, or someone must enrol again.
    """
    from edgebio.gallery.restore import restore

    with _listing_names(as_json):
        result = restore(source, gallery, key, backup_key, trust_backup=trust_backup)
    _show(vars(result), as_json)
    if result.still_damaged:
        erase = f"edgebio gallery check --erase-damaged --gallery {gallery}"
        advice = f"Restore from a newer backup, or run: {erase}"
        typer.echo(f"Some records are still damaged. {advice}", err=True)
    raise typer.Exit(1 if result.still_damaged or result.without_face else 0)


@app.command()
def sync(
    master: Annotated[Path, typer.Argument(metavar="MASTER", help="A gallery or its backup.")],
    gallery: GalleryOption,
    key: KeyOption = None,
    master_key: Annotated[
        Path | None, typer.Option(help="By default MASTER.key, or else the gallery's key file.")
    ] = None,
    drop_local: Annotated[
        bool, typer.Option("--drop-local", help="Remove people enrolled only at this door.")
    ] = False,
    allow_older: Annotated[
        bool, typer.Option("--allow-older", help="Go back to an older state of the master.")
    ] = False,
    reinstate: Annotated[
        bool, typer.Option("--reinstate", help="Also take what this door knows to be revoked.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Make a gallery hold exactly the master's people and cards.

    Exits 1 if something revoked was held back.
    """
    from edgebio.gallery.sync import sync

    flags = {"drop_local": drop_local, "allow_older": allow_older, "reinstate": reinstate}
    with _listing_names(as_json):
        result = sync(master, gallery, key, master_key, **flags)
    _show(vars(result), as_json)
    if result.held_back:
        advice = "Revoke the same on the master, or use --reinstate"
        typer.echo(f"What this door knows to be revoked was held back. {advice}", err=True)
    raise typer.Exit(1 if result.held_back else 0)


@app.command()
def models(gallery: GalleryOption, key: KeyOption = None, as_json: JsonFlag = False) -> None:
    """Count the people who have a template for each model."""
    from edgebio.gallery import admin

    with _open(gallery, key) as opened:
        _show_rows("models", admin.list_models(opened), as_json)


@app.command()
def drop_model(
    model: Annotated[str, typer.Argument(metavar="BUNDLE|ID", help="See gallery models.")],
    gallery: GalleryOption,
    force: Annotated[
        bool, typer.Option("--force", help="Even if that leaves people with no template.")
    ] = False,
    key: KeyOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Erase one model's templates. People keep their cards and their history."""
    from edgebio.bundle.folder import Bundle
    from edgebio.gallery import admin

    model = Bundle.open(model).manifest.model_id if Path(model).is_dir() else model
    with _open(gallery, key) as opened, _listing_names(as_json):
        _show({"dropped": admin.drop_model(opened, model, force=force)}, as_json)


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
    last: Annotated[
        int | None, typer.Option(min=1, help="How many events: 50, or all with a filter or --csv.")
    ] = None,
    since: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="2026-03-09, '2026-03-09 08:30', yesterday, 2h."),
    ] = None,
    until: Annotated[str | None, typer.Option(metavar="TIME", help="Only before this.")] = None,
    person: Annotated[str | None, typer.Option(metavar="NAME", help="Only their events.")] = None,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV for a spreadsheet.")] = False,
    key: KeyOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Show the audit log."""
    from dataclasses import fields

    from edgebio.errors import InputError
    from edgebio.gallery import admin
    from edgebio.gallery.audit import MAX_EVENTS
    from edgebio.gallery.period import parse_period
    from edgebio.tables import format_table

    if as_csv and as_json:
        raise InputError("give --csv or --json, and not both")
    start, end = parse_period(since, until)
    last = last or (MAX_EVENTS if since or until or person or as_csv else 50)
    with _open(gallery, key) as opened:
        events = admin.read_log(opened, last, since=start, until=end, person=person)
    if as_csv:
        header, rows = [f.name for f in fields(admin.Logged)], (vars(e).values() for e in events)
        typer.echo(format_table(header, rows, text=("subject", "reader", "detail")), nl=False)
    else:
        _show_rows("events", events, as_json)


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


@contextmanager
def _listing_names(as_json: bool) -> Iterator[None]:
    """The error's one line has room for only the first few."""
    from edgebio.gallery.source import ConsentError

    try:
        yield
    except ConsentError as error:
        if as_json:
            print_json({f"would_{error.what.replace(' ', '_')}": error.names})
        else:
            typer.echo("\n".join(printable(f"would {error.what}: {name}") for name in error.names))
        raise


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
    if isinstance(value, list):
        more = len(value) - _ITEMS_SHOWN
        return ", ".join(value[:_ITEMS_SHOWN]) + (f" and {more:,} more" if more > 0 else "") or "-"
    return "-" if value is None else f"{value:.3f}" if isinstance(value, float) else value
