"""`edgebio export`."""

from pathlib import Path
from typing import Annotated

import typer

from edgebio.cli.output import JsonFlag, print_json, printable
from edgebio.errors import InputError

app = typer.Typer()

ShapeOption = Annotated[
    list[str] | None,
    typer.Option("--shape", metavar="INPUT=1x3x224x224", help="Fix a foreign model's input shape."),
]
SamplesOption = Annotated[
    Path | None,
    typer.Option(help="Typical inputs of a foreign model, as .npy or .npz. They are not stored."),
]


def parse_shapes(options: list[str] | None) -> dict[str, tuple[int, ...]]:
    """`--shape` values by input name."""
    shapes = {}
    for option in options or []:
        name, _, text = option.rpartition("=")
        sizes = text.lower().replace(",", "x").split("x")
        if not name or not all(size.strip().isdecimal() and int(size) for size in sizes):
            raise InputError(f"--shape {option}: write it as INPUT=1x3x224x224")
        shapes[name] = tuple(map(int, sizes))
    return shapes


@app.command()
def export(
    source: Annotated[
        Path, typer.Argument(help="sface, sface-eyes, a run folder, a .pt2 or an .onnx.")
    ],
    out: Annotated[Path, typer.Option(help="The bundle folder to write.")],
    face: Annotated[
        str | None,
        typer.Option(metavar="arcface|FILE.toml", help="The model embeds a face, given like this."),
    ] = None,
    liveness: Annotated[
        str | None,
        typer.Option(
            metavar="minifasnet|FILE.toml|none",
            help="The liveness network. A published model has minifasnet by default.",
        ),
    ] = None,
    shape: ShapeOption = None,
    samples: SamplesOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Turn a trained model into a bundle."""
    from edgebio.export.model import export
    from edgebio.graph.plugin.stored import attention_lines, attention_reports

    bundle = export(
        source, out, shapes=parse_shapes(shape), samples=samples, face=face, liveness=liveness
    )
    manifest, attention = bundle.manifest, attention_reports(bundle)
    if as_json:
        print_json(
            {
                "bundle": out,
                "kind": manifest.kind,
                "networks": manifest.networks,
                "attention": attention,
                "notes": manifest.notes,
            }
        )
        return
    for line in (*attention_lines(attention), *manifest.notes):
        typer.echo(printable(line))
    step = f"build-engine {bundle.quoted}"
    if manifest.thresholds.still:
        step = f"enroll {bundle.quoted} PHOTOS --gallery people.db"
    elif bundle.takes_faces:
        step = f"evaluate {bundle.quoted} DATA --set-threshold"
    typer.echo(printable(f"Wrote {out}. Next: edgebio {step}"))
