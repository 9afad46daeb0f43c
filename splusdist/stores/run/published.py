"""Read access to the files of one published version."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import TYPE_CHECKING

import pyarrow as pa

from splusdist.core.errors import (
    ExpiredVersionError,
    InputError,
    SplusdistError,
    wrap_read_errors,
)
from splusdist.core.urls import reject_url_credentials
from splusdist.storage.directory import Directory
from splusdist.storage.markers import read_valid_marker
from splusdist.stores.run import paths
from splusdist.stores.run.manifest import list_manifest_paths, read_latest_manifest

if TYPE_CHECKING:
    from splusdist.stores.cubes.cube import Cube
    from splusdist.stores.index.search import Index

RETAINED_VERSION_COUNT = 2


class Published:
    """The version of the run at `url` that was the newest when it was opened.

    Paths are relative to `output_directory`.
    """

    def __init__(self, url: str) -> None:
        reject_url_credentials(url)
        with wrap_read_errors(url):
            self.output_directory = Directory(url)
            manifest = read_latest_manifest(self.output_directory)
        if manifest is None:
            raise _make_missing_run_error(url, self.output_directory)
        self.manifest = manifest

    @contextmanager
    def detect_expiry(self) -> Iterator[None]:
        """Replace a read error with ExpiredVersionError if this version is no longer stored.

        Each library reports a deleted file differently, so the test uses the stored manifests and
        not the error.
        """
        try:
            yield
        except ExpiredVersionError:
            raise
        except (SplusdistError, OSError, pa.ArrowException) as error:
            if not self._is_expired():
                raise
            raise ExpiredVersionError(
                f"version {self.manifest.version} of {self.output_directory.get_url()}"
            ) from error

    def _is_expired(self) -> bool:
        with suppress(Exception):  # if the storage is unavailable, report the original error
            retained_paths = list_manifest_paths(self.output_directory)[-RETAINED_VERSION_COUNT:]
            is_retained = paths.get_manifest_path(self.manifest.version) in retained_paths
            # A new run in the same directory may have reused the version number.
            return not (is_retained and self.output_directory.exists(self.manifest.directory))
        return False

    @property
    def aliases_path(self) -> str:
        return f"{self.manifest.directory}/{paths.ALIASES}"

    @property
    def ids_path(self) -> str:
        return f"{self.manifest.directory}/{paths.IDS}"

    def read_measurements(self, patch: str, columns: Sequence[str] | None = None) -> pa.Table:
        """Return the output of the measure stage for `patch`, which includes the masks."""
        with self.detect_expiry():
            return self.output_directory.read_table(self.manifest.patches[patch].galaxies, columns)

    def has_cube(self, patch: str) -> bool:
        """Return whether the cube is complete. A missing shard would read as unexposed sky."""
        cube_path = self.manifest.patches[patch].cube
        return read_valid_marker(self.output_directory, cube_path) is not None

    def open_cube(self, patch: str) -> "Cube":
        """Open the cube of `patch`. Raise InputError if it is missing or incomplete."""
        from splusdist.stores.cubes.cube import open_cube

        record = self.manifest.patches[patch]
        with self.detect_expiry():
            if not self.has_cube(patch):
                raise InputError(
                    f"{self.output_directory.get_url()} has no complete cube of {record.field} any "
                    "more: repeat `splusdist run` on that field's images, without --drop-cubes"
                )
            return open_cube(self.output_directory.get_url(record.cube))

    @cached_property
    def index(self) -> "Index":
        """The index of this version's embeddings. Raises InputError if no model ran."""
        from splusdist.stores.index.search import Index

        if self.manifest.index is None:
            raise InputError(
                f"{self.output_directory.get_url()} has no embeddings, since no model ran: repeat "
                "`splusdist run` with an available model and without --until"
            )
        index = Index(self.output_directory.get_url(paths.INDEX), self.manifest.index)
        for method_name in ("search", "find_nearest", "vectors"):  # they open files on first use
            setattr(index, method_name, self.detect_expiry()(getattr(index, method_name)))
        return index


def _make_missing_run_error(url: str, directory: Directory) -> InputError:
    names = directory.list_names()
    if {"hats.properties", "_common_metadata"}.intersection(names):
        return InputError(f"{url} is a catalogue alone: open the run's directory, above it")
    exists = names or (directory.is_local and directory.exists())
    problem = "contains no published catalogue" if exists else "does not exist"
    return InputError(f"{url} {problem}: create one with `splusdist run INPUT -o {url}`")
