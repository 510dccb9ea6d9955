"""`edgebio train`."""

import shlex
from pathlib import Path
from typing import Annotated, Literal

import typer

from edgebio.cli.output import JsonFlag, print_json, print_table, printable
from edgebio.errors import InputError

app = typer.Typer()


@app.command()
def train(
    model: Annotated[
        Literal["cs-vit", "periocular", "aggregator"],
        typer.Argument(help="Either paper's model, or the video aggregator for a face bundle."),
    ],
    data: Annotated[
        list[Path],
        typer.Argument(
            metavar="[BUNDLE] DATA...", help="Folders with a sub-folder for each person."
        ),
    ],
    out: Annotated[Path | None, typer.Option(help="The run folder to write.")] = None,
    preset: Annotated[
        str, typer.Option(help="small; or base (cs-vit), paper (periocular).")
    ] = "small",
    recipe: Annotated[
        Path | None, typer.Option(help="A TOML file that overrides the preset.")
    ] = None,
    steps: Annotated[int | None, typer.Option(min=1, help="Steps of the classifier stage.")] = None,
    seed: Annotated[int | None, typer.Option(min=0, help="Seeds everything random.")] = None,
    backbone: Annotated[
        str | None, typer.Option(help="Starting ResNet weights: imagenet, none, or a file.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Train a model. Repeat the same command to resume it."""
    if model == "aggregator":
        if out or steps or backbone or preset != "small" or len(data) < 2:
            raise InputError(
                "write: edgebio train aggregator BUNDLE DATA... [--recipe F] [--seed N]"
            )
        _train_aggregator(data[0], data[1:], recipe, seed, as_json)
        return
    if out is None:
        raise InputError("give the run folder to write: --out runs/door")
    from edgebio.training.recipe import choose_recipe
    from edgebio.training.train import train

    classifier = {"steps": steps} if steps else None
    chosen = choose_recipe(
        model, preset, recipe, classifier=classifier, seed=seed, backbone=backbone
    )
    info = train(data, out, chosen)
    if info is None:
        return
    if as_json:
        print_json(
            {
                "run": out,
                "validation": info.validation,
                "skipped": info.skipped,
                "notes": info.notes,
            }
        )
        return
    figures = [(f"validation {name}", f"{value:.4g}") for name, value in info.validation.items()]
    print_table(
        [*figures, *((f"skipped, {cause}", count) for cause, count in info.skipped.items())]
    )
    for note in info.notes:
        typer.echo(note)
    typer.echo(
        printable(f"Wrote {out}. Next: edgebio export {shlex.quote(str(out))} --out engines/door")
    )


def _train_aggregator(
    bundle: Path, data: list[Path], recipe: Path | None, seed: int | None, as_json: bool
) -> None:
    from edgebio.recipes import load_recipe
    from edgebio.training.for_bundle import train_for_bundle
    from edgebio.training.recipe import AggregatorRecipe

    outcome = train_for_bundle(bundle, data, load_recipe(recipe, AggregatorRecipe(), seed=seed))
    if as_json:
        print_json(outcome)
        return
    print_table(
        (f"validation {name}", f"{value:.4g}") for name, value in outcome.validation.items()
    )
    step = f"edgebio evaluate {shlex.quote(str(bundle))} OTHER_CLIPS --set-threshold"
    typer.echo(
        printable(f"Added the aggregator. The door uses it once it has a video threshold: {step}")
        if outcome.kept
        else "The aggregator did not beat average pooling, so the bundle is unchanged."
    )
