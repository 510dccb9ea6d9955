"""Compiled kernels in a bundle: `kernels/KEY-smNN.cubin`, and the rest of its `Binary` as JSON."""

from collections.abc import Iterable

import msgspec

from edgebio.bundle.folder import Bundle, Draft
from edgebio.errors import MissingError
from edgebio.kernels.compiler import THOR, compile_kernels, obstacle
from edgebio.kernels.launch import Binary, Launch

SHIPPED = (87, THOR)
"""Orin and Thor, which have no Triton to compile with."""


def put_kernels(draft: Draft, launches: Iterable[Launch]) -> None:
    """Add the Jetsons' cubins for these launches, where the bundle lacks them."""
    targets = [sm for sm in SHIPPED if not obstacle(sm)]
    jobs = {_stem(launch, sm): (launch, sm) for launch in launches for sm in targets}
    jobs = {stem: job for stem, job in jobs.items() if f"{stem}.cubin" not in draft.manifest.files}
    for stem, binary in zip(jobs, compile_kernels(list(jobs.values())), strict=True):
        facts = msgspec.structs.asdict(binary)
        del facts["ptx"]
        draft.put_file(f"{stem}.cubin", facts.pop("cubin"))
        draft.put_file(f"{stem}.json", msgspec.json.encode(facts))


def has_kernel(bundle: Bundle, launch: Launch, sm: int) -> bool:
    """Whether the bundle holds this launch's cubin for an architecture."""
    return f"{_stem(launch, sm)}.cubin" in bundle.manifest.files


def load_kernel(bundle: Bundle, launch: Launch, sm: int) -> Binary:
    """The bundle's binary for this architecture, or else one compiled here, which needs Triton."""
    stem = _stem(launch, sm)
    if not has_kernel(bundle, launch, sm):
        try:
            return compile_kernels([(launch, sm)])[0]
        except MissingError as error:
            mend = f". Or see what its export left out: edgebio inspect {bundle.quoted}"
            raise MissingError(
                f"{bundle.root} has no kernels for SM {sm}: {error}{mend if sm in SHIPPED else ''}"
            ) from None
    facts = msgspec.json.decode(bundle.path(f"{stem}.json").read_bytes())
    return Binary(cubin=bundle.path(f"{stem}.cubin").read_bytes(), **facts)


def lacks_thor(bundle: Bundle) -> bool:
    """Whether the Triton that exported this bundle could compile for Orin alone."""
    orin, thor = (
        sum(f.endswith(f"-sm{sm}.cubin") for f in bundle.manifest.files) for sm in SHIPPED
    )
    return thor < orin


def without_kernels(sm: int) -> str | None:
    """Why the kernels that crop a face are not to be had for this GPU; None if they are."""
    try:
        return None if sm in SHIPPED else obstacle(sm)
    except MissingError as error:
        return str(error)


def _stem(launch: Launch, sm: int) -> str:
    return f"kernels/{launch.key}-sm{sm}"
