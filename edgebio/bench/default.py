"""What `edgebio bench` times when no bundle is named."""

import hashlib
import tempfile
from importlib.util import find_spec
from pathlib import Path

import edgebio
from edgebio.bundle.folder import MANIFEST, Bundle
from edgebio.engine.library import find_tensorrt
from edgebio.errors import MissingError
from edgebio.export.engine import HOME
from edgebio.files import cache_folder
from edgebio.hardware.gpu import find_gpu
from edgebio.progress import log

_NOTE = "The built-in CS-ViT base. Its weights are untrained, which does not change its speed."


def default_bundle(*, build: bool) -> Bundle:
    """The newest bundle in this folder or where commands leave them; else an untrained `base`.

    With `build`, the untrained model also gets an engine if this machine can run one.
    """
    patterns = MANIFEST, f"{HOME}/[!.]*/{MANIFEST}", f"demo/bundle/{MANIFEST}"
    found = [
        file
        for p in patterns
        for file in Path().glob(p)
        if file.with_name(".edgebio-bundle").exists()
    ]
    if found:
        return Bundle.open(max(found, key=lambda file: file.stat().st_mtime).parent)
    if not find_spec("torch"):
        raise MissingError(
            f"there is no bundle in {HOME}/, and making the built-in one needs PyTorch. Copy one "
            "here and run: edgebio bench BUNDLE. Or, in the edgebio checkout: pip install '.[all]'"
        )
    bundle = _untrained_base()
    if build and find_gpu() and find_tensorrt():
        from edgebio.export.engine import build_engine

        build_engine(bundle)
    return bundle


def _untrained_base() -> Bundle:
    """Cached for as long as the package's code stays the same."""
    sources = sorted(Path(edgebio.__file__).parent.rglob("*.py"))
    code = hashlib.sha256(b"".join(map(Path.read_bytes, sources))).hexdigest()
    home = cache_folder("bench")
    root, stamp = home / "base", home / "base.sha256"
    if not (root.is_dir() and stamp.is_file() and stamp.read_text() == code):
        import torch

        from edgebio.export.model import export
        from edgebio.models.cs_vit import PAPER_INPUT, CsVitConfig
        from edgebio.models.run import Run, RunInfo, new_embedder

        log.info("No bundle was named or found, so the built-in one is made, once")
        with torch.random.fork_rng([]), tempfile.TemporaryDirectory() as folder:
            torch.manual_seed(0)
            info = RunInfo(CsVitConfig(), PAPER_INPUT, synthetic=True, notes=(_NOTE,))
            Run(info, new_embedder(info.model)).save(Path(folder, "run"))
            export(Path(folder, "run"), root)
        stamp.write_text(code)
    return Bundle.open(root)
