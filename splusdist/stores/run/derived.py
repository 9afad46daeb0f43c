"""The stored table of physical quantities. It is read only with the catalogue it was made from."""

import re
import uuid
from functools import cache
from typing import Any

import pyarrow as pa
from pydantic import ValidationError

from splusdist.core.derived_columns import DERIVED_COLUMNS, DerivedFlag
from splusdist.core.errors import InputError, check_format_version
from splusdist.core.hashing import compute_digest
from splusdist.storage.directory import Checksum, Directory
from splusdist.storage.markers import compute_checksum
from splusdist.stores.catalogue.schema import build_schema
from splusdist.stores.records import StoredRecord
from splusdist.stores.run.manifest import Manifest
from splusdist.stores.run.paths import DERIVED, DERIVED_MARKER
from splusdist.stores.run.published import Published

DERIVED_FORMAT = 1
NO_DERIVED_MESSAGE = (
    "the table of physical quantities has not been computed since the catalogue last changed: "
    "create it with `splusdist derive OUT --redshifts TABLE`"
)
_FILE_NAME_PATTERN = r"[0-9a-f]{32}\.parquet"


class _RecordHeader(StoredRecord):
    format: int = DERIVED_FORMAT


class DerivedRecord(_RecordHeader):
    """The completion marker of the table."""

    catalogue_key: str
    path: str
    """Of the Parquet file, relative to OUT. Each has a new name, since readers cache footers."""
    assumptions: dict[str, Any]
    checksum: Checksum | None = None
    """The size and CRC-32 of that file, once it is written."""


@cache
def build_derived_schema() -> pa.Schema:
    """Return the Arrow schema of the table."""
    return build_schema(DERIVED_COLUMNS, DerivedFlag)


def compute_catalogue_key(manifest: Manifest) -> str:
    """Return a digest that changes whenever a row of the catalogue does."""
    return compute_digest([partition.files for partition in manifest.partitions])


def make_derived_path() -> str:
    """Return a new path for the table's file."""
    return f"{DERIVED}/{uuid.uuid4().hex}.parquet"


def read_derived_record(published: Published) -> DerivedRecord | None:
    """Return the record of the table, or None if it is missing or stale."""
    output_directory = published.output_directory
    if not output_directory.exists(DERIVED_MARKER):
        return None
    content, url = output_directory.read(DERIVED_MARKER), output_directory.get_url(DERIVED_MARKER)
    try:
        check_format_version(url, _RecordHeader.model_validate_json(content).format, DERIVED_FORMAT)
        record = DerivedRecord.model_validate_json(content)
    except ValidationError:
        raise InputError(f"{url} is corrupt: repeat `splusdist derive`") from None
    is_current = record.catalogue_key == compute_catalogue_key(published.manifest)
    return record if is_current and output_directory.exists(record.path) else None


def list_derived_files(published: Published) -> list[str]:
    """Return the table's paths relative to OUT, or none if it is missing or stale."""
    record = read_derived_record(published)
    return [record.path] if record else []


def commit_derived_record(output_directory: Directory, record: DerivedRecord) -> None:
    """Make the table of `record` visible, and delete earlier ones."""
    record = record.model_copy(update={"checksum": compute_checksum(output_directory, record.path)})
    output_directory.write(DERIVED_MARKER, record.model_dump_json(indent=1).encode())
    for name in output_directory.list_names(DERIVED):
        if re.fullmatch(_FILE_NAME_PATTERN, name) and f"{DERIVED}/{name}" != record.path:
            output_directory.remove(f"{DERIVED}/{name}")
