"""Weights from their makers, or from the user's own folder, checked by hash."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path

from edgebio.errors import MissingError
from edgebio.files import cache_folder, sha256, write_atomic
from edgebio.progress import log

_MAX_BYTES = 100_000_000


@dataclass(frozen=True)
class PublishedFile:
    """A file at its maker's address."""

    url: str
    sha256: str

    @property
    def advice(self) -> str:
        return f"Fetch {self.url} into a folder, and set EDGEBIO_MODELS to that folder"

    def path(self) -> Path:
        """The file in `EDGEBIO_MODELS` if it is there, or else downloaded once."""
        name = self.url.rpartition("/")[2]
        if (folder := os.environ.get("EDGEBIO_MODELS")) and (own := Path(folder, name)).is_file():
            if sha256(own) != self.sha256:
                raise MissingError(f"{own} has the wrong hash. {self.advice}")
            return own
        cached = cache_folder("models") / f"{self.sha256[:12]}-{name}"
        if not cached.is_file() or sha256(cached) != self.sha256:
            from http.client import HTTPException
            from urllib.request import urlopen

            log.info("Downloading %s", self.url)
            try:
                with urlopen(self.url, timeout=30) as response:
                    content = response.read(_MAX_BYTES)
            except (OSError, HTTPException) as error:
                absent = f"{folder} lacks {name}, and " if folder else ""
                raise MissingError(
                    f"{absent}downloading {name} failed ({error}). {self.advice}"
                ) from None
            if hashlib.sha256(content).hexdigest() != self.sha256:
                raise MissingError(f"the downloaded {name} has the wrong hash. {self.advice}")
            write_atomic(cached, content)
        return cached
