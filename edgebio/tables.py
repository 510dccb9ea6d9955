"""CSV files as people and spreadsheets write them."""

import csv
import io
import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from itertools import chain
from pathlib import Path

from edgebio.errors import InputError
from edgebio.files import read_text

# What a spreadsheet would take for a formula, a number, a date or a truth value.
_NOT_TEXT = re.compile(
    r"[\W\d]|(true|false)$|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[\W\d]*\d$", re.I
)
_STRAIGHT = str.maketrans("\u2018\u2019\u201c\u201d\u2013\u2014", "''\"\"--")


def folded(name: str) -> str:
    """A name less what typing it into a spreadsheet changes: case, spaces and curly marks."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().translate(_STRAIGHT).split())


def read_table(
    path: Path, columns: Sequence[str], any_of: Sequence[Sequence[str]] = ((),)
) -> dict[int, list[str]]:
    """The cells of `columns` by line number, from below the header wherever that is.

    The header must also hold one group in `any_of`. Their cells follow, empty if they are absent.
    """
    text, wanted = read_text(path), [*columns, *chain(*any_of)]
    for delimiter in ",;\t|":
        reader = csv.reader(
            io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True
        )
        try:
            for header in reader:
                names = [re.sub(r"[\s-]+", "_", cell.strip().lower()) for cell in header]
                if not any({*columns, *group} <= set(names) for group in any_of):
                    continue
                places = [names.index(column) if column in names else -1 for column in wanted]
                rows = {}
                for row in reader:
                    cells = [cell.strip() for cell in row] + [""] * len(names)
                    if any(cells[len(names) :]):
                        raise InputError(
                            f"{path}, line {reader.line_num}: more cells than the header has"
                        )
                    if row != header:
                        rows[reader.line_num] = [cells[place] for place in places]
                return rows
        except csv.Error as error:
            raise InputError(f"{path}, line {reader.line_num}: {error}") from None
    choices = "; or ".join(", ".join([*columns, *group]) for group in any_of)
    raise InputError(f"{path}: no header line with the columns {choices}")


def format_table(
    header: Sequence[str], rows: Iterable[Iterable[object]], text: Collection[str]
) -> bytes:
    """CSV in which a cell of a `text` column gets an apostrophe if it would not stay text."""
    table = io.StringIO()
    writer = csv.writer(table)
    writer.writerow(header)
    for row in rows:
        writer.writerow(
            f"'{cell}" if cell and column in text and _NOT_TEXT.match(str(cell)) else cell
            for column, cell in zip(header, row, strict=True)
        )
    # Excel reads UTF-8 only after a byte order mark, which other programs are spared if possible.
    return table.getvalue().encode("ascii" if table.getvalue().isascii() else "utf-8-sig")
