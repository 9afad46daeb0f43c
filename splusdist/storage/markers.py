"""Completion markers. A stage output `NAME` (file or directory) is complete if `NAME.done` exists.

The output's files alone cannot show completion: a cube shard that contains only unexposed pixels
is never written. All paths are relative to the output directory.
"""

import zlib
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from splusdist.core.errors import InputError
from splusdist.storage.atomic import TEMPORARY_SUFFIX
from splusdist.storage.directory import Checksum, Directory

READ_BLOCK_BYTES = 2**24
_TEMPORARY_SUFFIXES = (TEMPORARY_SUFFIX, ".partial")  # zarr uses the second


class CompletionMarker(BaseModel):
    """The content of a `.done` file."""

    model_config = ConfigDict(serialize_by_alias=True, validate_by_name=True)

    files: dict[str, Checksum]  # by path
    seconds: dict[str, float] = {}  # worker time, by step
    # Summary values, such as row counts, so that readers need not open the files.
    metadata: dict[str, Any] = Field(
        default={}, validation_alias="facts", serialization_alias="facts"
    )


def get_marker_path(artifact_path: str) -> str:
    """Return the path of the completion marker of `artifact_path`."""
    return f"{artifact_path}.done"


def get_dropped_marker_path(cube_path: str) -> str:
    """Return the path of the marker which records that a cube was deleted intentionally."""
    return f"{cube_path}.dropped"


def compute_checksum(output_directory: Directory, path: str) -> Checksum:
    """Read the file at `path`, and return its size in bytes and its CRC-32."""
    size = crc = 0
    with output_directory.fs.open(output_directory.get_path(path), "rb", cache_type="none") as file:
        while block := file.read(READ_BLOCK_BYTES):
            size, crc = size + len(block), zlib.crc32(block, crc)
    return size, crc


def compute_checksums(
    output_directory: Directory,
    artifact_path: str,
    known_checksums: Mapping[str, Checksum] | None = None,
) -> dict[str, Checksum]:
    """Return the checksum of each file at or under `artifact_path`, by path.

    Files in `known_checksums` are not read. Temporary files of killed writers are excluded.
    """
    checksums = dict(known_checksums or {})
    if artifact_path not in checksums:
        for path in output_directory.list_file_sizes(artifact_path):
            if path not in checksums and not path.endswith(_TEMPORARY_SUFFIXES):
                checksums[path] = compute_checksum(output_directory, path)
    return checksums


def write_marker(
    output_directory: Directory,
    artifact_path: str,
    seconds: Mapping[str, float] | None = None,
    known_checksums: Mapping[str, Checksum] | None = None,
    **metadata: Any,
) -> CompletionMarker:
    """Mark a stage output as complete, and return its marker.

    Parameters
    ----------
    output_directory
        The run's output directory.
    artifact_path
        File or directory that has been written completely.
    seconds
        Worker time by step. It is stored with millisecond precision.
    known_checksums
        Checksums computed during writing, by path. The other files are read back.
    **metadata
        JSON-serialisable values. Their names are part of the stored format.
    """
    marker = CompletionMarker(
        files=compute_checksums(output_directory, artifact_path, known_checksums),
        seconds={step: round(duration, 3) for step, duration in (seconds or {}).items()},
        metadata=metadata,
    )
    output_directory.write(get_marker_path(artifact_path), marker.model_dump_json().encode())
    return marker


def read_marker(output_directory: Directory, artifact_path: str) -> CompletionMarker | None:
    """Return the completion marker of `artifact_path`, or None if it is missing.

    Raises
    ------
    InputError
        If the marker is corrupt.
    """
    marker_path = get_marker_path(artifact_path)
    try:
        return CompletionMarker.model_validate_json(output_directory.read(marker_path))
    except FileNotFoundError:
        return None
    except ValidationError:
        raise InputError(
            f"{output_directory.get_url(marker_path)} is corrupt: delete it, and the next run "
            "recomputes its output"
        ) from None


def read_valid_marker(output_directory: Directory, artifact_path: str) -> CompletionMarker | None:
    """Return the completion marker of `artifact_path` if all its files have the recorded sizes.

    Return None if the marker or a listed file is missing, or a size differs. CRCs are not compared.
    """
    marker = read_marker(output_directory, artifact_path)
    if marker and has_expected_sizes(marker.files, output_directory.list_file_sizes(artifact_path)):
        return marker
    return None


def has_expected_sizes(checksums: Mapping[str, Checksum], actual_sizes: Mapping[str, int]) -> bool:
    """Return whether every path in `checksums` is in `actual_sizes` with its recorded size."""
    return all(actual_sizes.get(path) == size for path, (size, _) in checksums.items())
