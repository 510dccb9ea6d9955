"""The `calibrate` command."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from edgebio.cli.output import JsonFlag, print_json, print_table

if TYPE_CHECKING:
    from edgebio.bundle.gates import Decisions, GateResult
    from edgebio.bundle.manifest import Precision

app = typer.Typer()


@app.command()
def calibrate(
    bundle: Annotated[Path, typer.Argument(help="A folder from `edgebio export`.")],
    data: Annotated[
        Path, typer.Argument(help="A folder a person, or an .npy or .npz for a foreign model.")
    ],
    recipe: Annotated[Path | None, typer.Option(help="A TOML file; see calibration/.")] = None,
    method: Annotated[
        Literal["minmax", "percentile", "entropy"] | None,
        typer.Option(help="How activation ranges are chosen.  [default: percentile]"),
    ] = None,
    json: JsonFlag = False,
) -> None:
    """Make INT8 from real samples, and check FP16 and INT8 against FP32."""
    from edgebio.calibration import calibrate as calibration
    from edgebio.calibration.recipe import Recipe
    from edgebio.recipes import load_recipe

    results = calibration.calibrate(bundle, data, load_recipe(recipe, Recipe(), method=method))
    (print_json if json else show)(results)


def show(results: "dict[Precision, GateResult]") -> None:
    """Print the verdicts side by side."""
    columns = [_cells(result) for result in results.values()]
    labels = dict.fromkeys(label for column in columns for label in column)
    rows = ([label, *(column.get(label, "") for column in columns)] for label in labels)
    print_table(rows, ["Against FP32", *results])
    if any(not p.deployed for result in results.values() for p in result.probes.values()):
        typer.echo(
            "* A stand-in. `edgebio evaluate --set-threshold` repeats the gate at the real one."
        )


def _cells(result: "GateResult") -> dict[str, str]:
    people = f" of {result.people} people" if result.people else ""
    cells = {
        "gate": "passed" if result.passed else "failed" if result.misses else "undecided",
        "samples": f"{result.samples}{people}",
        "cosine, mean and lowest": f"{result.mean_cosine:.5f}, {result.min_cosine:.5f}",
    }
    for probe, decisions in result.probes.items():
        cells |= {f"{probe} {label}": text for label, text in _decisions(decisions).items()}
    if result.method:
        cells["layer work in INT8"] = f"{result.int8_share:.0%}"
        for network, layers in result.float_layers.items():
            cells[f"{network} layers in float"] = str(len(layers))
    return cells


def _decisions(found: "Decisions") -> dict[str, str]:
    return {
        "EER": "" if found.eer is None else f"{found.eer_fp32:.2%} to {found.eer:.2%}",
        "threshold": f"{found.threshold:.4f}{'' if found.deployed else '*'}",
        "decisions flipped": f"{found.flipped:,}",
        "new false accepts": f"{found.false_accepts:,} of {found.impostor_pairs:,}",
        "new false rejects": f"{found.false_rejects:,} of {found.genuine_pairs:,}",
    }
