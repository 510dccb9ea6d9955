"""`edgebio build-engine` and `edgebio build-plugin`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from edgebio.cli.export import SamplesOption, ShapeOption, parse_shapes
from edgebio.cli.output import JsonFlag, print_json, printable

app = typer.Typer()


@app.command()
def build_engine(
    bundle: Annotated[
        Path, typer.Argument(help="A bundle; or a run folder, .pt2 or .onnx to export first.")
    ],
    precision: Annotated[
        Literal["auto", "fp32", "fp16", "int8"] | None,
        typer.Option(help="fp16 by default; auto keeps the fastest that passes on --data."),
    ] = None,
    attention: Annotated[
        Literal["auto", "plugin", "portable"] | None,
        typer.Option(help="By default both are built and the faster is kept."),
    ] = None,
    data: Annotated[
        Path | None, typer.Option(help="Run the accuracy gate through the engine on this DATA.")
    ] = None,
    recipe: Annotated[
        Path | None, typer.Option(help="Settings in TOML, as in engines/default.toml.")
    ] = None,
    workspace_mb: Annotated[
        int | None, typer.Option(help="The builder's scratch memory; 1024 by default.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(help="Where a model is exported; engines/NAME by default.")
    ] = None,
    shape: ShapeOption = None,
    samples: SamplesOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Build and check TensorRT engines for this board."""
    from edgebio.engine.build import describe
    from edgebio.engine.recipe import BuildRecipe
    from edgebio.export.engine import build_engine, open_or_export
    from edgebio.recipes import load_recipe

    settings = load_recipe(
        recipe, BuildRecipe(), precision=precision, attention=attention, workspace_mb=workspace_mb
    )
    opened = open_or_export(bundle, out, parse_shapes(shape), samples)
    if data is None:
        engine = build_engine(opened, settings)
    else:
        from edgebio.calibration.engine import build_gated

        engine = build_gated(opened, data, settings)
    report = describe(opened, engine)
    if as_json:
        print_json(report)
        return
    waiting = " with the host spinning" if engine.spin else ""
    outcome = (
        f"passed its self-test on {engine.target.gpu}, {engine.latency_ms:.3f} ms{waiting}"
        if engine.verified
        else "built, not run"
    )
    gate = [f"Accuracy gate: {engine.gate.summary()}"] if engine.gate else []
    last = f"{report['engine']}: {engine.precision}, {engine.attention}; {outcome}"
    for line in (*engine.notes, *gate, last):
        typer.echo(printable(line))


@app.command()
def build_plugin(
    out: Annotated[Path, typer.Option(help="The shared library to write.")],
    tensorrt_include: Annotated[
        Path | None,
        typer.Option(help="TensorRT's headers; TENSORRT_INCLUDE_DIR or the system's by default."),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Compile the TensorRT plugin, for trtexec or C++."""
    from edgebio.plugin.build import write_plugin

    write_plugin(out, tensorrt_include)
    if as_json:
        print_json({"plugin": out})
    else:
        typer.echo(printable(f"Wrote {out}"))
