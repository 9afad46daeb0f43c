"""A read-only filesystem that minimises the requests for a version's files at a URL.

The files are immutable, and the manifest records their sizes. Otherwise DuckDB would send seven
sequential metadata requests per file for each query.
"""

import re
from datetime import UTC, datetime
from typing import Any

from fsspec.spec import AbstractBufferedFile, AbstractFileSystem

from splusdist.storage.directory import Directory
from splusdist.stores.run.manifest import Manifest

MAX_CONCURRENT_REQUESTS = 16


class RemoteVersionFileSystem(AbstractFileSystem):
    """The filesystem of `output_directory`, with file metadata served from `manifest`."""

    cachable = False

    def __init__(self, output_directory: Directory, manifest: Manifest) -> None:
        super().__init__()
        self._fs = output_directory.fs
        self.protocol = output_directory.fs.protocol
        self._sizes = {
            output_directory.get_url(path): size
            for partition in manifest.partitions
            for path, (size, _) in partition.files.items()
        }

    def info(self, path: str, **options: Any) -> dict[str, Any]:
        if path not in self._sizes:
            self._sizes[path] = self._fs.size(path)
        return {"name": path, "size": self._sizes[path], "type": "file"}

    def modified(self, path: str) -> datetime:
        return datetime(2000, 1, 1, tzinfo=UTC)

    def glob(self, path: str, maxdepth: int | None = None, **options: Any) -> list[str]:
        """Unescape `path`. Escaped literal paths are the only patterns that DuckDB receives."""
        return [re.sub(r"\[([*?[])\]", r"\1", path)]

    def cat_file(self, path: str, start: Any = None, end: Any = None, **options: Any) -> bytes:
        return self._fs.cat_file(path, start=start, end=end)

    def _open(self, path: str, *args: Any, **options: Any) -> AbstractBufferedFile:
        """Open `path` without read-ahead, which would fetch megabytes after each column."""
        return AbstractBufferedFile(self, path, cache_type="none", size=self.size(path))
