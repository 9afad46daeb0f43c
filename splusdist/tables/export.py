"""Export of a table to a file, in the format of its extension."""

import posixpath
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from splusdist.core.errors import InputError, UnsupportedFormatError
from splusdist.storage.atomic import make_temporary_name, write_atomically
from splusdist.storage.directory import Directory
from splusdist.tables.writers.columns import TableOrStream
from splusdist.tables.writers.csv import write_csv
from splusdist.tables.writers.ecsv import write_ecsv
from splusdist.tables.writers.fits import write_fits
from splusdist.tables.writers.parquet import write_parquet
from splusdist.tables.writers.votable import write_votable

_WRITERS = {
    ".parquet": write_parquet,
    ".csv": write_csv,
    ".fits": write_fits,
    ".ecsv": write_ecsv,
    ".vot": write_votable,
    ".votable": write_votable,
    ".xml": write_votable,
}


def get_export_format(url: str) -> str:
    """Return the lower-case extension of `url`. Raise InputError if it has no writer."""
    extension = posixpath.splitext(url)[1].lower()
    if extension not in _WRITERS:
        raise InputError(
            f"cannot infer the format of {url}: end it in .parquet, .csv, .fits, .vot or .ecsv"
        )
    return extension


def export_table(result: TableOrStream, url: str) -> int:
    """Write `result` atomically to `url`, in the format of its extension. Return the row count.

    Raises
    ------
    UnsupportedFormatError
        If the format cannot represent `result`.
    """
    write_result = _WRITERS[get_export_format(url)]
    parent_url, name = posixpath.split(url)
    directory = Directory(parent_url or ".")
    if directory.fs.isdir(directory.get_path(name)):
        raise InputError(f"{url} is a directory")
    try:
        with _open_output_file(directory, name) as file:
            return write_result(result, file)
    except UnsupportedFormatError as error:
        raise UnsupportedFormatError(f"{url}: {error}") from None


@contextmanager
def _open_output_file(directory: Directory, name: str) -> Iterator[IO[bytes]]:
    """Open a stream whose content appears at `name` only if the block succeeds."""
    filesystem, path = directory.fs, directory.get_path(name)
    if directory.is_local:
        with (
            write_atomically(path) as temporary_path,
            filesystem.open(temporary_path, "wb") as file,
        ):
            yield file
        return
    # Closing a remote stream commits it even after an error, so upload under a temporary name.
    temporary_name = make_temporary_name()
    filesystem.makedirs(directory.get_path(), exist_ok=True)
    try:
        with filesystem.open(directory.get_path(temporary_name), "wb") as file:
            yield file
        # `mv` would interpret brackets in a name as a glob pattern.
        filesystem.cp_file(directory.get_path(temporary_name), path)
    finally:
        directory.remove(temporary_name)
