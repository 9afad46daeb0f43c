"""A directory on a local disk or at a URL, with atomic writes."""

import os
import posixpath
import zlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from fsspec.implementations.local import LocalFileSystem

from splusdist.storage.atomic import write_atomically
from splusdist.storage.filesystems import open_filesystem

# For a patch's tables: Parquet takes 15 ms to read a thousand columns, for any row count.
ARROW_SUFFIX = ".arrow"
PENDING_DIRECTORY = ".pending"  # contains empty markers: see `Directory.mark_pending`

Checksum = tuple[int, int]  # a file's size in bytes, and its CRC-32


class Directory:
    """A directory of an fsspec filesystem. It is pickled as its URL.

    In all methods, `name` is a POSIX path relative to the directory.
    """

    def __init__(self, url: str) -> None:
        self.fs, self.root = open_filesystem(str(url))
        self.is_local = isinstance(self.fs, LocalFileSystem)

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return Directory, (self.get_url(),)

    def __truediv__(self, name: str) -> "Directory":
        return Directory(self.get_url(name))

    def get_path(self, name: str = "") -> str:
        """Return the path of `name` within `self.fs`, without a protocol."""
        return posixpath.join(self.root, name) if name else self.root

    def get_url(self, name: str = "") -> str:
        """Return the URL of `name`, or its absolute path if the directory is local."""
        path = self.get_path(name)
        return path if self.is_local else self.fs.unstrip_protocol(path)

    def exists(self, name: str = "") -> bool:
        """Return whether `name` is an existing file or directory."""
        return self.fs.exists(self.get_path(name))

    def list_names(self, name: str = "") -> list[str]:
        """Return the sorted entry names of the subdirectory `name`; empty if it does not exist."""
        parent_path = self.get_path(name)
        try:
            paths = [path.rstrip("/") for path in self.fs.ls(parent_path, detail=False)]
        except FileNotFoundError:
            return []
        return sorted(posixpath.basename(path) for path in paths if path != parent_path)

    def list_file_sizes(self, name: str) -> dict[str, int]:
        """Return the size in bytes of each file at or under `name`, by relative path."""
        entries = self.fs.find(self.get_path(name), detail=True)
        return {
            posixpath.relpath(path, self.root): entry["size"]
            for path, entry in entries.items()
            if entry["type"] != "directory" and not path.endswith("/")
        }

    def remove(self, name: str) -> None:
        """Delete a file or a directory tree, if it exists."""
        if self.is_local:
            with suppress(FileNotFoundError):
                self.fs.rm(self.get_path(name), recursive=True)
        else:  # file by file, because `rm` interprets brackets in a name as a glob pattern
            for file_name in self.list_file_sizes(name):
                self.fs.rm_file(self.get_path(file_name))

    def remove_file(self, name: str) -> None:
        """Delete one file if it exists, and the parent directories that become empty."""
        with suppress(FileNotFoundError):
            self.fs.rm_file(self.get_path(name))
        if self.is_local:
            for parent in Path(name).parents[:-1]:
                with suppress(OSError):  # it is not empty, or another thread has removed it
                    os.rmdir(self.get_path(str(parent)))

    def mark_pending(self, name: str) -> None:
        """Record that the pipeline is about to create `name`, which no manifest lists yet.

        If the process is killed, the marker distinguishes its partial output from user files.
        """
        self.write(f"{PENDING_DIRECTORY}/{name}", b"")

    def list_pending(self) -> list[str]:
        """Return the names recorded by `mark_pending`."""
        marker_paths = self.list_file_sizes(PENDING_DIRECTORY)
        return [path.removeprefix(f"{PENDING_DIRECTORY}/") for path in marker_paths]

    def clear_pending(self) -> None:
        """Delete all markers written by `mark_pending`."""
        self.remove(PENDING_DIRECTORY)

    def read(self, name: str) -> bytes:
        """Return the content of a file."""
        return self.fs.cat_file(self.get_path(name))

    def write(self, name: str, content: bytes | memoryview) -> Checksum:
        """Create or replace a file atomically, and return its checksum."""
        if self.is_local:
            with write_atomically(self.get_path(name)) as temporary_path:
                temporary_path.write_bytes(content)
        else:
            self.fs.pipe_file(self.get_path(name), bytes(content))
        return len(content), zlib.crc32(content)

    def write_if_absent(self, name: str, content: bytes) -> bool:
        """Create a file atomically unless it exists. Return whether it now contains `content`."""
        try:
            if self.is_local:
                with write_atomically(self.get_path(name), overwrite=False) as temporary_path:
                    temporary_path.write_bytes(content)
            else:
                self.fs.pipe_file(self.get_path(name), content, mode="create")
        except OSError:  # the subclass for an existing file depends on the server
            if not self.exists(name):
                raise
            return self.read(name) == content
        return True

    def read_table(self, name: str, columns: Sequence[str] | None = None) -> pa.Table:
        """Read a Parquet or Arrow IPC file. Requested `columns` that are missing are ignored."""
        if name.endswith(ARROW_SUFFIX):
            table = pa.ipc.open_file(self.read(name)).read_all()
            if columns is None:
                return table
            stored_columns = set(table.schema.names)
            return table.select([column for column in columns if column in stored_columns])
        with self.fs.open(self.get_path(name), "rb") as file:
            return pq.ParquetFile(file).read(columns, use_threads=False)

    def write_table(self, name: str, table: pa.Table, **options: Any) -> Checksum:
        """Write `table` atomically, and return the file's checksum.

        The format is Arrow IPC if `name` ends in `.arrow`, else Parquet. `options` are passed to
        `pyarrow.parquet.write_table`.
        """
        sink = pa.BufferOutputStream()
        if name.endswith(ARROW_SUFFIX):
            with pa.ipc.new_file(sink, table.schema) as writer:
                writer.write_table(table.combine_chunks())
        else:
            text_columns = [field.name for field in table.schema if field.type == pa.string()]
            pq.write_table(table, sink, compression="zstd", use_dictionary=text_columns, **options)
        return self.write(name, memoryview(sink.getvalue()))
