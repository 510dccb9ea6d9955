"""One decision from a cold start, as the command line makes it."""

from pathlib import Path

from edgebio.access.decision import DEFAULT_POLICY, Decision, Policy
from edgebio.access.door import Door
from edgebio.errors import CheckError
from edgebio.gallery.database import DamageError


def decide_once(
    bundle: Path,
    gallery: Path,
    key: Path | None,
    name: str | None,
    file: Path,
    policy: Policy = DEFAULT_POLICY,
    allow_demo: bool = False,
    liveness: bool = True,
    region: str | None = None,
) -> Decision:
    """Verify `name`, or identify. A door that fails its checks on opening denies too."""
    try:
        door = Door.open(
            bundle,
            gallery,
            key=key,
            policy=policy,
            liveness=liveness,
            allow_demo=allow_demo,
            create=False,
            region=region,
        )
    except DamageError as error:
        return Decision.denied("gallery fault", error)
    except CheckError as error:
        return Decision.denied("model fault", error)
    with door:
        return door.identify(file) if name is None else door.verify(name, file)
