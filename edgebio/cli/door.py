"""`enroll`, `verify`, `identify` and `serve`."""

import atexit
import gc
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from edgebio.cli import gallery as gallery_commands
from edgebio.cli.gallery import GalleryOption, KeyOption
from edgebio.cli.output import JsonFlag, print_json, printable

if TYPE_CHECKING:
    from edgebio.access.decision import Decision
    from edgebio.access.enrolment import Enrolment
    from edgebio.gallery.card import CardFormat

app = typer.Typer()
app.add_typer(gallery_commands.app, name="gallery")

BundleArgument = Annotated[Path, typer.Argument(metavar="BUNDLE", help="A bundle folder.")]
ProbeArgument = Annotated[
    Path, typer.Argument(metavar="FILE", help="An image, a video or a folder of frames.")
]
DemoFlag = Annotated[
    bool,
    typer.Option("--allow-demo", help="Let a bundle trained on synthetic people see real ones."),
]
NoLivenessFlag = Annotated[
    bool, typer.Option("--no-liveness", help="For stored photographs and grey cameras.")
]
RateOption = Annotated[
    float, typer.Option(help="The chance that a stranger is taken for anyone in the gallery.")
]


@app.command()
def enroll(
    bundle: BundleArgument,
    name: Annotated[str, typer.Argument(metavar="NAME|DATA", help="A person, or a DATA folder.")],
    gallery: GalleryOption,
    files: Annotated[
        list[Path] | None, typer.Argument(metavar="[FILE]...", help="That person's samples.")
    ] = None,
    card: Annotated[
        str | None, typer.Option(metavar="FACILITY:NUMBER|raw:HEX", help="Their card.")
    ] = None,
    replace: Annotated[
        bool, typer.Option("--replace", help="Discard the face already under this name.")
    ] = False,
    allow_lookalike: Annotated[
        bool, typer.Option("--allow-lookalike", help="Enrol a face that matches someone else.")
    ] = False,
    reinstate: Annotated[
        bool, typer.Option("--reinstate", help="Bring back removed people and revoked cards.")
    ] = False,
    allow_demo: DemoFlag = False,
    key: KeyOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Enrol a person from files, or everyone in a DATA folder."""
    from edgebio.access.door import Door
    from edgebio.errors import InputError
    from edgebio.gallery.card import Card

    parsed = None if card is None else Card.parse(card)
    if not files and not Path(name).is_dir():
        raise InputError(f"give the files that show {name}, or a DATA folder in place of the name")
    if not files and parsed:
        raise InputError(f"--card is for one person. List cards in {Path(name, 'cards.csv')}")
    with Door.open(bundle, gallery, key=key, liveness=False, allow_demo=allow_demo) as door:
        rules = {"replace": replace, "allow_lookalike": allow_lookalike, "reinstate": reinstate}
        if files:
            people = [door.enroll(name, *files, card=parsed, eyes=None, **rules)]
        else:
            people = door.enroll_folder(name, **rules)
    refused = sum(bool(person.refused) for person in people)
    counts = {
        "enrolled": len(people) - refused,
        "refused": refused,
        "skipped_samples": sum(len(person.skipped) for person in people),
        "cards_withheld": sum(bool(person.card_withheld) for person in people),
    }
    if as_json:
        print_json(counts | {"people": [_plain(person) for person in people]})
    else:
        for person in people:
            for problem in person.skipped:
                typer.echo(printable(f"skipped {problem}"))
            for warning in person.warnings if not person.refused else ():
                typer.echo(printable(f"warning: {warning}"))
            if person.refused:
                typer.echo(printable(f"refused {person.name}: {person.refused}"))
            if person.card_withheld:
                typer.echo(printable(f"withheld from {person.name}: {person.card_withheld}"))
        typer.echo(", ".join(f"{what.replace('_', ' ')}: {n}" for what, n in counts.items()))
    raise typer.Exit(1 if refused or counts["cards_withheld"] else 0)


@app.command()
def verify(
    bundle: BundleArgument,
    name: Annotated[str, typer.Argument(metavar="NAME", help="Who the person claims to be.")],
    file: ProbeArgument,
    gallery: GalleryOption,
    no_liveness: NoLivenessFlag = False,
    allow_demo: DemoFlag = False,
    key: KeyOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Check a face against one enrolled person. Exits 0 only if it is accepted."""
    _skip_collections()
    from edgebio.access.decision import DEFAULT_POLICY
    from edgebio.access.one_shot import decide_once

    rules = {"allow_demo": allow_demo, "liveness": not no_liveness}
    _show(decide_once(bundle, gallery, key, name, file, DEFAULT_POLICY, **rules), as_json)


@app.command()
def identify(
    bundle: BundleArgument,
    file: ProbeArgument,
    gallery: GalleryOption,
    false_positive_rate: RateOption = 0.01,
    no_liveness: NoLivenessFlag = False,
    allow_demo: DemoFlag = False,
    key: KeyOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Search the gallery for a face. Exits 0 only if it is accepted."""
    _skip_collections()
    from edgebio.access.decision import Policy
    from edgebio.access.one_shot import decide_once

    policy = Policy(false_positive_rate)
    _show(
        decide_once(bundle, gallery, key, None, file, policy, allow_demo, not no_liveness), as_json
    )


@app.command()
def serve(
    bundle: BundleArgument,
    gallery: GalleryOption,
    socket: Annotated[Path, typer.Option(help="The Unix socket to make.")],
    camera: Annotated[
        str | None, typer.Option(help="A camera number, a GStreamer pipeline or a video file.")
    ] = None,
    face_only: Annotated[
        bool, typer.Option("--face-only", help="Also admit with no card. A photograph may match.")
    ] = False,
    watch: Annotated[
        bool, typer.Option("--watch", help="Identify whoever faces the camera, with no client.")
    ] = False,
    allow_demo: DemoFlag = False,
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
        bus = Bus(osdp, osdp_address, osdp_baud, layout, osdp_key, osdp_plaintext)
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
    )


def _skip_collections() -> None:
    """One decision leaves little garbage, and looking for it takes a seventh of a cold start."""
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)


def _plain(result: "Decision | Enrolment") -> dict[str, object]:
    return vars(result) | {"card": result.card and str(result.card)}


def _show(decision: "Decision", as_json: bool) -> None:
    if as_json:
        print_json(_plain(decision))
    else:
        line = f"accepted: {decision.subject}" if decision else f"denied: {decision.reason}"
        score = "" if decision.score is None else f" (score {decision.score:.3f})"
        typer.echo(printable(line + score + (f": {decision.detail}" if decision.detail else "")))
    raise typer.Exit(0 if decision else 1)
