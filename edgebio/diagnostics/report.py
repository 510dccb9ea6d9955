"""The report of `edgebio doctor --full`, which is fit to attach to a bug report."""

import json
import re
from dataclasses import asdict
from importlib import metadata
from pathlib import Path
from typing import Any

from edgebio.diagnostics.doctor import Diagnosis
from edgebio.files import check_output, write_atomic
from edgebio.hardware.jetson import Board


def write_report(diagnosis: Diagnosis, root: Path, out: Path) -> dict[str, Any]:
    """Try every form of the bundle at `root`, and write all that was found as JSON.

    Paths lose their folders, which may be named after people.
    """
    check_output(out, "--report", "report", [b'"checks"'])
    out.parent.mkdir(parents=True, exist_ok=True)
    found: dict[str, Any] = asdict(diagnosis) | {"bundle": None, "forms": []}
    found["versions"]["edgebio"] = metadata.version("edgebio")
    # With a package that does not load, that is the finding, and nothing could be built.
    if ("packages", "failed") not in ((check.name, check.status) for check in diagnosis.checks):
        from edgebio.bundle.folder import Bundle
        from edgebio.diagnostics.forms import try_forms

        bundle = Bundle.open(root)
        forms = try_forms(bundle)
        found["ok"] &= all(form.status != "failed" for form in forms)
        found["bundle"] = {"kind": bundle.manifest.kind, "model_id": bundle.manifest.model_id}
        found["forms"] = list(map(asdict, forms))
    if board := Board.find():
        found |= {"power_mode": board.power_mode(), "temperatures_c": board.temperatures_c()}
    places = {Path.home(): "~", root: "BUNDLE", root.resolve(): "BUNDLE"}
    names = {str(path): name for path, name in places.items() if path.name}
    for key in ("checks", "forms"):
        found[key] = _without_folders(found[key], names)
    write_atomic(out, json.dumps(found, indent=2).encode() + b"\n")
    return found


def _without_folders(item: Any, names: dict[str, str]) -> Any:
    """Known places get `names`. Any other path outside the system's folders keeps its last part."""
    if isinstance(item, dict):
        texts = item.keys() & {"detail", "fix", "cause"}
        return item | {key: _without_folders(item[key], names) for key in texts}
    if isinstance(item, list):
        return [_without_folders(value, names) for value in item]
    if not isinstance(item, str):
        return item
    for path in sorted(names, key=len, reverse=True):
        item = re.sub(rf"(?<![\w/.-]){re.escape(path)}(?![\w-])", names[path], item)
    return re.sub(r"(?:~|(?<![\w/]))/(?!usr/|etc/|lib/)(?:[^\s/]+/)+", ".../", item)
