"""`serve` and `status`."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from edgebio.cli.door import BundleArgument, DemoFlag, NoLivenessFlag, RateOption, RegionOption
from edgebio.cli.gallery import GalleryOption, KeyOption
from edgebio.cli.output import JsonFlag, print_json, print_table, printable

if TYPE_CHECKING:
    from edgebio.gallery.card import CardFormat
    from edgebio.service.health import Health

app = typer.Typer()


@app.command()
def serve(
    bundle: BundleArgument,
    gallery: GalleryOption,
    socket: Annotated[Path, typer.Option(help="The Unix socket to make.")],
    camera: Annotated[
        str | None,
        typer.Option(help="A camera number, an rtsp:// URL, a GStreamer pipeline or a video file."),
    ] = None,
    camera_delay: Annotated[
        float | None,
        typer.Option(metavar="SECONDS", help="How old the camera's frames are when they arrive."),
    ] = None,
    rotate: Annotated[
        Literal["0", "90", "180", "270"],
        typer.Option(help="Degrees clockwise that turn the camera's picture upright."),
    ] = "0",
    region: RegionOption = None,
    face_only: Annotated[
        bool, typer.Option("--face-only", help="Also admit with no card.")
    ] = False,
    watch: Annotated[
        bool, typer.Option("--watch", help="Identify whoever faces the camera, with no client.")
    ] = False,
    min_face: Annotated[
        float | None,
        typer.Option(
            metavar="FRACTION",
            help="The least face at the reader.  [default: 0.125]",
        ),
    ] = None,
    allow_demo: DemoFlag = False,
    no_liveness: NoLivenessFlag = False,
    liveness: Annotated[
        str | None, typer.Option(metavar="MODULE:FUNCTION", help="A check that can veto.")
    ] = None,
    admin: Annotated[
        list[str] | None,
        typer.Option(metavar="USER", help="Another user who may enrol and remove."),
    ] = None,
    false_positive_rate: RateOption = 0.01,
    attempts: Annotated[int, typer.Option(help="Failures in a row before a lockout.")] = 5,
    lockout_seconds: Annotated[float, typer.Option(help="The first lockout.")] = 60,
    osdp: Annotated[
        str | None, typer.Option(metavar="PORT", help="The panel's serial port.")
    ] = None,
    osdp_address: Annotated[int, typer.Option(help="This reader's address on the bus.")] = 0,
    osdp_baud: Annotated[int, typer.Option(help="The speed of the bus.")] = 9600,
    osdp_key: Annotated[Path | None, typer.Option(help="A file of 32 hex digits.")] = None,
    osdp_plaintext: Annotated[
        bool, typer.Option("--osdp-plaintext", help="No secure channel: the wire can be forged.")
    ] = False,
    osdp_serial: Annotated[
        int | None, typer.Option(help="The serial number that the panel shows.")
    ] = None,
    wiegand: Annotated[
        Literal["26", "34", "35", "37", "48", "raw"],
        typer.Option(help="The format of a card read."),
    ] = "26",
    reader: Annotated[
        str | None, typer.Option(metavar="NAME", help="Names this door in the log.")
    ] = None,
    key: KeyOption = None,
) -> None:
    """Run the door service for firmware and an OSDP panel. SIGHUP loads the bundle again."""
    from edgebio.access.decision import Policy
    from edgebio.service import daemon

    bus = None
    if osdp:
        from edgebio.service.panel import Bus

        layout: CardFormat = "raw" if wiegand == "raw" else int(wiegand)
        bus = Bus(osdp, osdp_address, osdp_baud, layout, osdp_key, osdp_plaintext, osdp_serial)
    daemon.serve(
        bundle,
        gallery,
        socket,
        key=key,
        policy=Policy(false_positive_rate, attempts, lockout_seconds),
        camera=camera,
        bus=bus,
        liveness=liveness,
        admins=admin or (),
        face_only=face_only,
        watch=watch,
        allow_demo=allow_demo,
        reader=reader,
        no_liveness=no_liveness,
        region=region,
        min_face=min_face,
        camera_delay=camera_delay,
        rotate=int(rotate),
    )


@app.command()
def status(
    socket: Annotated[Path, typer.Option(help="The running service's socket.")],
    as_json: JsonFlag = False,
) -> None:
    """Show a running service's health. Exits 0 only if it could admit someone now."""
    from edgebio.service.client import ask_status
    from edgebio.service.protocol import Status

    reply = ask_status(socket)
    assert reply.health
    ready, reason = reply.status is Status.DONE, reply.status.words
    if as_json:
        verdict = {"ready": ready, "reason": None if ready else reason, "detail": reply.detail}
        print_json(verdict | {"reader": reply.name or None} | asdict(reply.health))
    else:
        typer.echo("ready" if ready else printable(f"not ready: {reason}: {reply.detail}"))
        print_table([("reader", reply.name or "unnamed"), *_rows(reply.health)])
    raise typer.Exit(0 if ready else 1)


def _rows(health: "Health") -> list[tuple[str, str]]:
    admits = "a face alone" if health.face_only else "a card and a face"
    latency = (
        f"median {health.median_ms:.0f} ms, slowest {health.slowest_ms:.0f} ms, "
        f"over the last {health.decisions}"
    )
    return [
        ("admits", f"{admits}, watching" if health.watching else admits),
        ("model", health.model),
        ("liveness", "on" if health.liveness else "off"),
        ("camera", health.camera),
        ("panel", health.panel),
        ("gallery", f"{health.people:,} enrolled; identify supports {health.capacity:,}"),
        ("decisions", latency if health.decisions else "none yet"),
    ]
