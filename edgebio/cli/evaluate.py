"""The `evaluate` command."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from edgebio.cli.output import JsonFlag, print_json, print_table, printable

if TYPE_CHECKING:
    from edgebio.evaluation.result import Evaluation

app = typer.Typer()

_FAILURES_SHOWN = 20


@app.command()
def evaluate(
    bundle: Path,
    data: Annotated[Path, typer.Argument(help="A sub-folder for each person.")],
    precision: Annotated[
        Literal["fp32", "fp16", "int8"] | None,
        typer.Option(help="By default, what the door would use on this machine."),
    ] = None,
    device: Literal["auto", "cuda", "cpu"] = "auto",
    set_threshold: Annotated[
        bool, typer.Option("--set-threshold", help="Store the still and video thresholds.")
    ] = False,
    false_match_rate: Annotated[
        float | None,
        typer.Option(
            "--false-match-rate",
            "--fmr",
            help="The target of --set-threshold.  "
            "[default: the bundle's own; 0.001 if it has none, or with --force]",
        ),
    ] = None,
    force: Annotated[
        bool,
        typer.Option("--force", help="Store what is measured, even if looser or far stricter."),
    ] = False,
    no_liveness: Annotated[
        bool, typer.Option("--no-liveness", help="Measure a door that does not check liveness.")
    ] = False,
    attacks: Annotated[
        Path | None, typer.Option(help="A sub-folder for each kind of attack: measure liveness.")
    ] = None,
    set_liveness_threshold: Annotated[
        bool, typer.Option("--set-liveness-threshold", help="Store one that holds --apcer.")
    ] = False,
    apcer: Annotated[
        float, typer.Option(help="The share of each kind of attack that may pass.")
    ] = 0.01,
    report: Annotated[Path | None, typer.Option(help="Write one self-contained HTML page.")] = None,
    pictures: Annotated[
        bool, typer.Option("--pictures", help="Show people's crops beside the report's weights.")
    ] = False,
    keep_poor: Annotated[
        bool, typer.Option("--keep-poor", help="Let poor faces through, such as dark or blurred.")
    ] = False,
    splits: Annotated[int, typer.Option(min=2, max=100, help="Random subsets of the people.")] = 10,
    seed: Annotated[int, typer.Option(min=0)] = 0,
    as_json: JsonFlag = False,
) -> None:
    """Measure error rates on unseen people, and set thresholds."""
    from edgebio.calibration.revalidate import store_thresholds
    from edgebio.evaluation.evaluate import evaluate as run

    result = run(
        bundle,
        data,
        precision=precision,
        device=device,
        keep_poor=keep_poor,
        store=store_thresholds if set_threshold else None,
        false_match_rate=false_match_rate,
        force=force,
        liveness=not no_liveness,
        attacks=attacks,
        set_apcer=apcer if set_liveness_threshold else None,
        splits=splits,
        seed=seed,
        report=report,
        pictures=pictures,
    )
    (print_json if as_json else show)(result)


def show(result: "Evaluation") -> None:
    """Print an evaluation for a person."""
    from edgebio.evaluation.headline import headline
    from edgebio.evaluation.result import COLUMNS, TITLES

    for warning in result.warnings:
        typer.echo(printable(f"warning: {warning}") + "\n")
    print_table((fact.group, fact.name, fact.value, fact.detail) for fact in headline(result))
    typer.echo()
    for kind, protocol in result.protocols().items():
        typer.echo(f"{TITLES[kind]}: {protocol.summary()}")
        main = protocol.methods[protocol.deployed]
        rows = zip(COLUMNS, main.rates.cells(), main.splits.cells(), strict=True)
        print_table(rows, ["", "% (95% by person)", f"over {main.splits.count} splits"])
        if gains := {name: m.gain.cells("+") for name, m in protocol.methods.items() if m.gain}:
            typer.echo(f"\n{protocol.deployed.capitalize()} minus each baseline, in points:")
            print_table(zip(COLUMNS, *gains.values(), strict=True), ["", *gains])
        typer.echo()
    print_table(result.facts())
    failures = sorted(result.failures, key=lambda failed: failed.failure != "unreadable")
    for failed in failures[:_FAILURES_SHOWN]:
        typer.echo(printable(f"failed: {failed.path}: {failed.cause}"))
    if len(failures) > _FAILURES_SHOWN:
        typer.echo(f"and {len(failures) - _FAILURES_SHOWN:,} more; --json and --report list all")
    for note in result.notes:
        typer.echo(printable(f"note: {note}"))
