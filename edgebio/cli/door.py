"""`enroll`, `verify` and `identify`."""

import atexit
import gc
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from edgebio.cli import gallery as gallery_commands
from edgebio.cli.gallery import GalleryOption, KeyOption
from edgebio.cli.output import JsonFlag, print_json, printable
from edgebio.errors import OUT_OF_MEMORY, MissingError

if TYPE_CHECKING:
    from edgebio.access.decision import Decision
    from edgebio.access.enrolment import Enrolment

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
RegionOption = Annotated[
    str | None,
    typer.Option(
        metavar="LEFT,TOP,WIDTH,HEIGHT", help="Only faces in here count. Fractions of the frame."
    ),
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
    from edgebio.recognition.pipeline import Pipeline

    parsed = None if card is None else Card.parse(card)
    if not files and not Path(name).is_dir():
        raise InputError(f"give the files that show {name}, or a DATA folder in place of the name")
    if not files and parsed:
        raise InputError(f"--card is for one person. List cards in {Path(name, 'cards.csv')}")
    # A folder's people are read side by side, a core each.
    with (
        Pipeline.load(bundle, threads=None if files else 1) as pipeline,
        Door.open(pipeline, gallery, key=key, liveness=False, allow_demo=allow_demo) as door,
    ):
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
    region: RegionOption = None,
    allow_demo: DemoFlag = False,
    key: KeyOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Check a face against one enrolled person. Exits 0 only if it is accepted."""
    _skip_collections()
    from edgebio.access.decision import DEFAULT_POLICY
    from edgebio.access.one_shot import decide_once

    rules = DEFAULT_POLICY, allow_demo, not no_liveness, region
    _show(decide_once(bundle, gallery, key, name, file, *rules), as_json)


@app.command()
def identify(
    bundle: BundleArgument,
    file: ProbeArgument,
    gallery: GalleryOption,
    false_positive_rate: RateOption = 0.01,
    no_liveness: NoLivenessFlag = False,
    region: RegionOption = None,
    allow_demo: DemoFlag = False,
    key: KeyOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Search the gallery for a face. Exits 0 only if it is accepted."""
    _skip_collections()
    from edgebio.access.decision import Policy
    from edgebio.access.one_shot import decide_once

    rules = Policy(false_positive_rate), allow_demo, not no_liveness, region
    _show(decide_once(bundle, gallery, key, None, file, *rules), as_json)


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
    if decision.detail == OUT_OF_MEMORY:
        raise MissingError(OUT_OF_MEMORY)
    raise typer.Exit(0 if decision else 1)
