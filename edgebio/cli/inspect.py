"""`edgebio inspect` and `edgebio doctor`."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from edgebio.cli.output import JsonFlag, print_json, print_table, printable
from edgebio.errors import CheckError, InputError, MissingError

if TYPE_CHECKING:
    from edgebio.diagnostics.doctor import Diagnosis
    from edgebio.diagnostics.inspect import Contents, EngineReport, GraphReport

app = typer.Typer()

_REPORT = Path("edgebio-report.json")


@app.command()
def inspect(
    bundle: Path,
    target: Annotated[
        Literal["orin-nano", "orin-nx", "agx-orin"] | None,
        typer.Option(help="Add an estimate of the least time on this module."),
    ] = None,
    layers: Annotated[bool, typer.Option("--layers", help="List each layer's precision.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Show what a bundle holds."""
    from edgebio.diagnostics.inspect import inspect_bundle

    contents = inspect_bundle(bundle, target)
    if as_json:
        print_json(contents)
        return
    print_table(_facts(contents))
    typer.echo()
    header = ["network", "precision", "attention", "MB", "layers", "multiply-adds", "in INT8"]
    print_table(map(_graph_row, contents.graphs), header + ["floor (estimate)"] * bool(target))
    if contents.roofline_note:
        typer.echo(contents.roofline_note)
    for graph in contents.graphs if layers else ():
        typer.echo(f"\n{printable(graph.file)}")
        rows = ((x.name, x.operator, x.precision, f"{x.multiply_adds:,}") for x in graph.layers)
        print_table(rows, ["layer", "operator", "precision", "multiply-adds"])


@app.command()
def doctor(
    full: Annotated[
        Path | None,
        typer.Option(metavar="BUNDLE", help="Also build and run every form of this bundle."),
    ] = None,
    report: Annotated[
        Path | None, typer.Option(help=f"Where --full writes its report.  [default: {_REPORT}]")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Say what this machine lacks, and how to get it."""
    # Only the standard library prints here, since any other package may be the broken one.
    from dataclasses import asdict

    from edgebio.diagnostics.doctor import diagnose
    from edgebio.diagnostics.report import write_report

    if report and not full:
        raise InputError("--report is for a full check. Add --full BUNDLE")
    diagnosis = diagnose()
    if not as_json:
        _show_checks(diagnosis)
    found = write_report(diagnosis, full, report or _REPORT) if full else asdict(diagnosis)
    if as_json:
        typer.echo(json.dumps(found, indent=2))
    elif full:
        _show_forms(found["forms"])
        typer.echo(printable(f"Wrote {report or _REPORT}"))
    if not found["ok"]:
        raise typer.Exit((CheckError if diagnosis.ok else MissingError).exit_status)


def _show_checks(diagnosis: "Diagnosis") -> None:
    if diagnosis.board:
        typer.echo(printable(f"{diagnosis.board}, L4T {diagnosis.l4t or 'unknown'}"))
    for check in diagnosis.checks:
        _show_row(check.name, check.status, check.detail)
        if check.fix:
            _show_row("", "fix", check.fix)


def _show_forms(forms: list[dict[str, Any]]) -> None:
    for form in forms:
        timings = (
            f"{name} {found['default_ms']:.3f} ms, or {found['spinning_ms']:.3f} spinning, "
            f"off by {found['error']:.2g}"
            for name, found in form["networks"].items()
        )
        name = f"{form['precision']} {form['attention']}"
        waiting = ["a door would spin"] if form["spin"] else []
        _show_row(name, form["status"], form["cause"] or "; ".join([*timings, *waiting]))


def _show_row(name: str, status: str, detail: str) -> None:
    typer.echo(printable(f"{name:<16}  {status:<7}  {detail}".rstrip()))


def _facts(contents: "Contents") -> Iterator[tuple[str, str]]:
    from edgebio.graph.plugin.stored import attention_lines

    warning = ", trained on synthetic people: not for a real door" if contents.synthetic else ""
    yield "model", f"{contents.kind} {contents.model_id[:12]}{warning}"
    for side, tensors in (("input", contents.inputs), ("output", contents.outputs)):
        for tensor in tensors:
            yield side, f"{tensor.name}: {tensor.dtype} {'x'.join(map(str, tensor.shape))}"
    thresholds = {"still": contents.thresholds.still, "video": contents.thresholds.video}
    for probe, found in thresholds.items() if contents.preprocess else ():
        yield (
            f"{probe} threshold",
            (
                f"{found.verify.threshold:.4f} for a false match rate of "
                f"{found.verify.false_match_rate:.2g}, from {found.people} people"
                if found
                else "not set (edgebio evaluate --set-threshold)"
            ),
        )
    yield from (("attention", line) for line in attention_lines(contents.attention))
    for precision, gate in contents.gates.items():
        yield f"{precision} gate", gate.summary()
        for network, names in gate.float_layers.items():
            if names:
                yield "", f"{network} layers left in float: {', '.join(names)}"
    if not contents.gates:
        yield "gate", "not run (edgebio calibrate)"
    for engine in contents.engines:
        yield f"{engine.precision} engine", engine.file
        yield from (("", line) for line in _engine_lines(engine))
    if not contents.engines:
        yield "engine", "none (edgebio build-engine)"
    yield from (("note", note) for note in contents.notes)


def _engine_lines(engine: "EngineReport") -> Iterator[str]:
    built = f"{engine.attention}, {engine.target.library} {engine.target.version}"
    ran = (
        f"{engine.latency_ms:.3g} ms on {engine.target.gpu}"
        if engine.verified
        else "built, not run"
    )
    yield f"{built}, {ran}{', preferred' * engine.preferred}"
    if engine.gate:
        yield f"gate {engine.gate.summary()}"
    yield from engine.notes
    if engine.stale:
        yield engine.stale


def _graph_row(graph: "GraphReport") -> list[str]:
    floor = graph.roofline
    return [
        graph.network,
        graph.precision,
        graph.attention,
        f"{graph.size_bytes / 1e6:.2f}",
        ", ".join(f"{count} {name}" for name, count in graph.layer_precisions.items()),
        f"{graph.multiply_adds:,}",
        f"{graph.int8_share:.0%}",
        *([f"{floor.estimate_ms:.2g} ms, {floor.bound}"] if floor else []),
    ]
