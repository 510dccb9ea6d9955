"""Results on standard output, as JSON or for a person."""

import logging
import re
from collections.abc import Iterable, Sequence
from typing import Annotated, Any

import typer

_NOT_UTF8 = re.compile("[\ud800-\udfff]")

JsonFlag = Annotated[bool, typer.Option("--json", help="Print only JSON on standard output.")]


def print_json(result: Any) -> None:
    """Print a dict, dataclass or `Record`. Paths become text, and NaN becomes null."""
    import msgspec

    def plain(value: Any) -> Any:
        return value.tolist() if hasattr(value, "tolist") else str(value)

    values = _as_utf8(msgspec.to_builtins(result, enc_hook=plain))
    typer.echo(msgspec.json.format(msgspec.json.encode(values)))


def _as_utf8(value: Any) -> Any:
    """A file's name need not be UTF-8, and JSON must be."""
    if isinstance(value, str):
        return _NOT_UTF8.sub(lambda found: _spelled(found[0]), value)
    if isinstance(value, dict):
        return {_as_utf8(key): _as_utf8(item) for key, item in value.items()}
    return [*map(_as_utf8, value)] if isinstance(value, list | tuple) else value


def printable(text: object) -> str:
    """Text with its control characters spelled out, so that a name cannot drive the terminal."""
    return "".join(c if c.isprintable() else _spelled(c) for c in str(text))


def _spelled(character: str) -> str:
    """Python holds a byte that is not UTF-8 as U+DC00 plus that byte."""
    return ascii(character)[1:-1].replace("udc", "x")


class PrintableFormatter(logging.Formatter):
    """Log lines as `printable` text. A bug's traceback keeps its lines."""

    def formatMessage(self, record: logging.LogRecord) -> str:
        return printable(super().formatMessage(record))


def print_table(rows: Iterable[Sequence[object]], header: Sequence[str] = ()) -> None:
    """Print aligned columns. Cells are never read as markup."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(*header, box=None, show_header=bool(header), pad_edge=False)
    for row in rows:
        table.add_row(*(Text(printable(cell), overflow="fold") for cell in row))
    console = Console()
    if not console.is_terminal:
        console.width = 10_000
    console.print(table)
