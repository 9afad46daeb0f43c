"""Discovery and decompression of a table's files, with a size limit."""

import io
import posixpath
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

from fsspec import AbstractFileSystem
from fsspec.compression import compr
from fsspec.utils import infer_compression

from splusdist.core.error_collection import format_truncated_list
from splusdist.core.errors import InputError

MAX_TABLE_BYTES = 8 * 2**30
# The expanded size is extrapolated once this fraction of the limit has been decompressed.
_SAMPLE_FRACTION = 1 / 64
_EXTRAPOLATION_MARGIN = 1.25
_CHUNK_BYTES = 2**20
_MAX_READ_AHEAD_BYTES = 1024
_COLLECTION_PROPERTIES = "collection.properties"
_AUXILIARY_PATH = re.compile(r"/(\.|_[^/=]*/|_[^/.]*$)")  # hidden, _temporary/ or _metadata
_HATS_PARTITION = re.compile(r"(?P<root>.*)/Norder=\d+/Dir=\d+/Npix=\d+")


def check_size(url: str, byte_count: float) -> None:
    """Raise InputError if a table's uncompressed `byte_count` exceeds the limit."""
    if byte_count > MAX_TABLE_BYTES:
        raise InputError(
            f"{url} has about {byte_count / 2**30:,.1f} GiB uncompressed, and the limit for a "
            f"table is {MAX_TABLE_BYTES / 2**30:g} GiB: keep only the rows and columns you need"
        )


@contextmanager
def open_table_file(url: str, filesystem: AbstractFileSystem, path: str) -> Iterator[IO[bytes]]:
    """Open `path`, decompressed according to its extension, after checking its expanded size."""
    compression = infer_compression(path)
    if compression == "zip":
        with filesystem.open(path) as file, zipfile.ZipFile(file) as archive:
            member = _get_only_member(url, archive)
            check_size(url, member.file_size)  # zipfile never returns more than this
            with archive.open(member) as stream:
                yield stream
        return
    stored_bytes = filesystem.size(path) or 0
    check_size(url, stored_bytes)
    if compression:
        with filesystem.open(path) as file:
            _check_expanded_size(url, file, stored_bytes, compression)
    with filesystem.open(path, compression=compression) as stream:
        yield stream


def find_parquet_files(url: str, filesystem: AbstractFileSystem, directory: str) -> list[str]:
    """Return the files that contain the rows of a Parquet directory or HATS catalogue.

    For a HATS collection these are the partitions of its primary catalogue. Margins, indexes,
    thumbnails and statistics are Parquet files too, but not rows of the table.
    """
    directory = _resolve_primary_catalogue(filesystem, directory.rstrip("/"))
    paths = [
        path
        for path in sorted(filesystem.find(directory))
        if not _AUXILIARY_PATH.search(path.removeprefix(directory))
    ]
    partitions = {path: match["root"] for path in paths if (match := _HATS_PARTITION.match(path))}
    if len(roots := sorted(set(partitions.values()))) > 1:
        names = format_truncated_list(root.removesuffix("/dataset") for root in roots)
        raise InputError(f"{url} contains {len(roots)} HATS catalogues: specify one of {names}")
    paths = list(partitions) or [path for path in paths if path.endswith(".parquet")]
    if not paths:
        raise InputError(f"{url} is a directory that contains no Parquet table")
    return paths


def _resolve_primary_catalogue(filesystem: AbstractFileSystem, directory: str) -> str:
    path = f"{directory}/{_COLLECTION_PROPERTIES}"
    if not filesystem.exists(path):
        return directory
    match = re.search(r"(?m)^\s*hats_primary_table_url\s*[=:]\s*(.*\S)", filesystem.read_text(path))
    if not match:
        raise InputError(f"{path} has no hats_primary_table_url")
    location = match[1].encode().decode("unicode_escape") if "\\u" in match[1] else match[1]
    location = re.sub(r"\\(.)", r"\1", location)  # escapes of Java properties
    if "://" in location:
        primary_path = filesystem._strip_protocol(location)
    else:
        primary_path = posixpath.normpath(posixpath.join(directory, location))
    if not filesystem.isdir(primary_path):
        raise InputError(f"{path} has hats_primary_table_url={location}, which does not exist")
    return primary_path


def _get_only_member(url: str, archive: zipfile.ZipFile) -> zipfile.ZipInfo:
    members = [
        member
        for member in archive.infolist()
        if not (member.is_dir() or posixpath.basename(member.filename).startswith("."))
    ]
    if len(members) != 1:
        names = format_truncated_list(member.filename for member in members)
        raise InputError(f"{url} contains {len(members)} files ({names}): extract the table")
    return members[0]


class _ShortReader(io.RawIOBase):
    """Limits read-ahead, so that the file position tracks what a decompressor has consumed."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def readable(self) -> bool:
        return True

    def read(self, size: Any = -1) -> bytes:
        return self._file.read(min(size, _MAX_READ_AHEAD_BYTES))


def _check_expanded_size(url: str, file: IO[bytes], stored_bytes: int, compression: str) -> None:
    """Decompress in constant memory, and raise once the actual or estimated size is too large."""
    expanded_bytes = 0
    with compr[compression](_ShortReader(file), mode="rb") as stream:
        while chunk := stream.read(_CHUNK_BYTES):
            expanded_bytes += len(chunk)
            check_size(url, expanded_bytes)
            estimated_bytes = expanded_bytes * stored_bytes / file.tell()
            if (
                expanded_bytes >= _SAMPLE_FRACTION * MAX_TABLE_BYTES
                and estimated_bytes > _EXTRAPOLATION_MARGIN * MAX_TABLE_BYTES
            ):
                check_size(url, estimated_bytes)
