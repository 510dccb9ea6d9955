"""`edgebio crop`."""

from pathlib import Path
from typing import Annotated

import typer

from edgebio.cli.output import JsonFlag, print_json, printable

app = typer.Typer()


@app.command()
def crop(
    data: Annotated[Path, typer.Argument(help="A folder with a sub-folder for each person.")],
    face: Annotated[
        str, typer.Option(metavar="arcface|FILE.toml", help="The description, as for export.")
    ],
    out: Annotated[Path, typer.Option(help="The folder to write.")],
    as_json: JsonFlag = False,
) -> None:
    """Cut faces as the door will, to train your own model on."""
    from edgebio.export.training_crops import write_training_crops

    written = write_training_crops(data, face, out)
    if as_json:
        print_json(written)
        return
    faces, shape = written.shape[0], " x ".join(map(str, written.shape))
    typer.echo(printable(f"Wrote {out}: {faces:,} faces of {written.people:,} people, as {shape}"))
