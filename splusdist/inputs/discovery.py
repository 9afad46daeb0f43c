"""Expanding directories, files, globs and URLs to a list of FITS files."""

import os
import posixpath
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from multiprocessing.pool import ThreadPool
from typing import Any, NamedTuple

from fsspec.implementations.local import LocalFileSystem

from splusdist.core.error_collection import ErrorCollector
from splusdist.core.errors import InputError, wrap_read_errors
from splusdist.inputs.names import COMPRESSION_SUFFIXES, FITS_EXTENSIONS
from splusdist.storage.filesystems import open_filesystem

FITS_SUFFIXES = tuple(
    extension + compression
    for extension in FITS_EXTENSIONS
    for compression in ("", *COMPRESSION_SUFFIXES)
)
MAX_CONCURRENT_READS = 32  # hides the latency of object stores and network disks
MAX_ITEMS_PER_CHUNK = 16  # assigned to a reader thread at once


class File(NamedTuple):
    """An input file. Stored keys and manifests depend on the order of the fields."""

    url: str
    size: int
    revision: str  # the ETag or modification time: it changes when the content does

    @property
    def identity(self) -> tuple[str, int, str]:
        """The fields without the directory, so that moving the inputs invalidates no output."""
        return posixpath.basename(self.url), self.size, self.revision


class DiscoveredFile(File):
    """A file that a directory or glob search returned, as opposed to one named explicitly."""

    __slots__ = ()


def find_files(inputs: Iterable[str]) -> list[File]:
    """Find the FITS files in or under each input.

    Parameters
    ----------
    inputs
        Directories, files, globs or URLs.

    Returns
    -------
    list[File]
        Sorted by URL, without duplicates. InputError is raised if there are none.
    """
    locations = [str(location) for location in inputs]
    files: dict[str, File] = {}
    resolve_directory = lru_cache(1024)(os.path.realpath)
    with ErrorCollector() as errors:
        for location in locations:
            with errors.capture_errors():
                for file in list_files(location, FITS_SUFFIXES, "images"):
                    directory, name = os.path.split(file.url)
                    is_local = os.path.isabs(directory)
                    real_url = f"{resolve_directory(directory)}/{name}" if is_local else file.url
                    if real_url not in files or not isinstance(file, DiscoveredFile):
                        files[real_url] = file
    if not files:
        listing = ", ".join(locations[:3]) + (", …" if len(locations) > 3 else "")
        raise InputError(
            f"no images found in {listing}: no name ends in {', '.join(FITS_EXTENSIONS)}"
        )
    return sorted(files.values())


def list_files(location: str, suffixes: tuple[str, ...], description: str) -> Iterator[File]:
    """Yield the files that `location` matches, recursively, except hidden ones.

    Parameters
    ----------
    location
        A directory, file or glob, as a path or URL.
    suffixes
        In lower case. Only files whose name ends in one of them are yielded.
    description
        What the files are, such as "images", for the error if `location` does not exist.
    """

    def is_selected(path: str) -> bool:
        return path.lower().endswith(suffixes) and not posixpath.basename(path).startswith(".")

    with wrap_read_errors(location):
        fs, path = open_filesystem(location)
        matches = {path: fs.info(path)} if fs.exists(path) else fs.glob(path, detail=True)
        if not matches:
            raise InputError(f"no {description} found: {location} does not exist")
        for match, info in matches.items():
            if isinstance(fs, LocalFileSystem):
                paths = _walk_directory(match) if os.path.isdir(match) else [match]
                for file in map(_stat_local_file, filter(is_selected, paths)):
                    yield file if file.url == path else DiscoveredFile(*file)
                continue
            entries = fs.find(match, detail=True) if info["type"] == "directory" else {match: info}
            for entry_path, entry_info in entries.items():
                if is_selected(entry_path) and "/." not in entry_path[len(match) :]:
                    file_type = File if entry_path == path else DiscoveredFile
                    url = fs.unstrip_protocol(entry_path)
                    yield file_type(url, entry_info["size"], _get_revision(entry_info))


def read_concurrently[T, R](read: Callable[[T], R], items: Sequence[T]) -> Iterator[R | InputError]:
    """Call `read` on each item in a thread pool, and yield its result or InputError, in order.

    An InputError that a network client caused is raised instead: it is not specific to one file,
    and each of thousands of files would wait for the same timeout.
    """

    def read_item(item: T) -> R | InputError:
        try:
            return read(item)
        except InputError as error:
            if error.__cause__ and _is_network_client_error(error.__cause__):
                raise
            return type(error)(*error.args)  # without the traceback, which retains the bytes read

    chunk_size = min(1 + len(items) // MAX_CONCURRENT_READS, MAX_ITEMS_PER_CHUNK)
    with ThreadPool(min(MAX_CONCURRENT_READS, len(items) or 1)) as pool:
        yield from pool.imap(read_item, items, chunksize=chunk_size)


def _is_network_client_error(error: BaseException) -> bool:
    """Test for a client's exception types. s3fs converts the errors of one file to OSError."""
    import aiohttp  # both are slow to import
    from botocore.exceptions import BotoCoreError, ClientError

    return isinstance(error, BotoCoreError | ClientError | aiohttp.ClientError)


def _walk_directory(directory: str) -> Iterator[str]:
    """Yield the files under a local directory. Unlike fsspec, follow each directory link once."""

    def raise_input_error(error: OSError) -> None:
        raise InputError(f"cannot read {error.filename}: {error.strerror}")

    visited = set()
    for parent, children, names in os.walk(directory, onerror=raise_input_error, followlinks=True):
        children[:] = sorted(name for name in children if name[0] != "." and name != "lost+found")
        if os.path.realpath(parent) in visited:
            children.clear()
        else:
            visited.add(os.path.realpath(parent))
            yield from (os.path.join(parent, name) for name in names)


def _stat_local_file(path: str) -> File:
    """Accept a dangling symlink too, so that it fails only its patch."""
    status = os.stat(path, follow_symlinks=os.path.exists(path))
    return File(path, status.st_size, str(status.st_mtime))


def _get_revision(info: dict[str, Any]) -> str:
    return str(info.get("ETag") or info.get("mtime") or info.get("created") or "")
