"""The files of an index. Each is written once under a new name, and mapped from a local copy."""

import mmap
import os
import re
import time
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from splusdist.core.errors import InputError, wrap_read_errors
from splusdist.core.hashing import compute_digest
from splusdist.storage.atomic import TEMPORARY_NAME_PATTERN, write_atomically
from splusdist.storage.directory import Directory
from splusdist.stores.index.metadata import INDEX_FILES_DIRECTORY, StoredFile
from splusdist.stores.index.vectors import convert_to_list_array

MAX_ARROW_OVERHEAD_BYTES = 2**16  # the schema, padding and footer of an Arrow file
ABANDONED_DOWNLOAD_AGE_SECONDS = 24 * 3600


def store_file(directory: Directory, suffix: str, content: Any) -> StoredFile:
    """Write the buffer `content` under a new random name that ends in `suffix`."""
    name = f"{INDEX_FILES_DIRECTORY}/{uuid.uuid4().hex}.{suffix}"
    buffer = memoryview(content)
    directory.mark_pending(name)
    directory.write(name, buffer)
    return StoredFile(name=name, size=buffer.nbytes)


def store_columns(directory: Directory, suffix: str, columns: dict[str, Any]) -> StoredFile:
    """Write an Arrow file, uncompressed so that it can be mapped. Matrices become lists."""
    batch = pa.record_batch(
        {
            name: convert_to_list_array(column) if getattr(column, "ndim", 1) == 2 else column
            for name, column in columns.items()
        }
    )
    content = pa.allocate_buffer(batch.nbytes + MAX_ARROW_OVERHEAD_BYTES)
    sink = pa.FixedSizeBufferWriter(content)
    with pa.ipc.new_file(sink, batch.schema) as writer:
        writer.write(batch)
    return store_file(directory, f"{suffix}.arrow", content[: sink.tell()])


class MappedColumns:
    """A memory map of a file from `store_columns`. Indexing by name returns a NumPy view."""

    def __init__(self, directory: Directory, file: StoredFile) -> None:
        path = ensure_local_file(directory, file)
        with wrap_read_errors(directory.get_url(file.name)), open(path, "rb") as stream:
            self._map = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
            self._buffer = pa.py_buffer(self._map)
            self.batch = pa.ipc.open_file(self._buffer).get_batch(0)

    def __getitem__(self, name: str) -> np.ndarray:
        column = self.batch[name]
        if pa.types.is_fixed_size_list(column.type):
            return np.from_dlpack(column.values).reshape(len(column), -1)
        if pa.types.is_fixed_size_binary(column.type):
            return np.frombuffer(column.buffers()[1], f"S{column.type.byte_width}", len(column))
        return np.from_dlpack(column)  # to_numpy would import pandas

    def set_read_ahead(self, is_enabled: bool) -> None:
        """Set whether a page fault also reads the adjacent pages."""
        self._map.madvise(mmap.MADV_NORMAL if is_enabled else mmap.MADV_RANDOM)

    def prefetch_column(self, name: str) -> None:
        """Start reading a numeric column from the disk."""
        values = self.batch[name].buffers()[1]
        offset = values.address - self._buffer.address
        self._map.madvise(mmap.MADV_WILLNEED, offset - offset % mmap.PAGESIZE, values.size)

    def release_pages(self) -> None:
        """Return resident pages to the page cache, since Dask counts them as worker memory."""
        self._map.madvise(mmap.MADV_DONTNEED)


def ensure_local_file(directory: Directory, file: StoredFile) -> str:
    """Return the local path of `file`, downloading it if necessary, and check its size."""
    url = directory.get_url(file.name)
    with wrap_read_errors(url):
        path = directory.get_path(file.name) if directory.is_local else _cache_file(directory, file)
        actual_size = os.path.getsize(path)
    if actual_size != file.size:
        raise InputError(f"{url} is corrupt: it has {actual_size:,} bytes, expected {file.size:,}")
    return path


def _cache_file(directory: Directory, file: StoredFile) -> str:
    cache_root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    cache_directory = cache_root / "splusdist" / "index" / compute_digest(directory.get_url())
    path = cache_directory / Path(file.name).name
    if not path.exists() or path.stat().st_size != file.size:
        cache_directory.mkdir(mode=0o700, parents=True, exist_ok=True)  # the bucket may be private
        _evict_deleted_files(directory, cache_directory)
        with write_atomically(path) as temporary_path:
            directory.fs.get_file(directory.get_path(file.name), str(temporary_path))
    return str(path)


def _evict_deleted_files(directory: Directory, cache_directory: Path) -> None:
    """Delete the cached copies of files that the index no longer has, and abandoned downloads."""
    cached_paths = list(cache_directory.iterdir())  # first, so that no newer file can be evicted
    stored_names = set(directory.list_names(INDEX_FILES_DIRECTORY))
    for path in cached_paths:
        with suppress(FileNotFoundError):  # another thread or process may rename or delete it
            if re.fullmatch(TEMPORARY_NAME_PATTERN, path.name):  # possibly a download in progress
                if time.time() - path.stat().st_mtime > ABANDONED_DOWNLOAD_AGE_SECONDS:
                    path.unlink()
            elif path.name not in stored_names:
                path.unlink()
