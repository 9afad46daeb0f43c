"""The manifest, which lists the contents of one published version. Paths are relative to OUT."""

# ruff: noqa: RUF012 (pydantic copies mutable defaults)

import re
import zlib
from contextlib import suppress
from typing import Annotated, Any, Literal, NamedTuple, Self

import numpy as np
from pydantic import BaseModel, Field, ValidationError

from splusdist.core.errors import InputError, check_format_version
from splusdist.storage.directory import Checksum, Directory
from splusdist.stores.catalogue.hats import Cell
from splusdist.stores.index.metadata import IndexMetadata
from splusdist.stores.records import StoredRecord
from splusdist.stores.run import paths

MANIFEST_FORMAT = 3

# The sources of a zero point other than a table.
HEADER_SOURCE = "header"
PIXEL_UNIT_SOURCE = "unit"
UNKNOWN_SOURCE = "unknown"  # only in patches migrated from format 2


def _declare_optional(default: Any) -> Any:
    """Return a field that is not serialised while empty, so that format 2 keeps its checksum."""
    return Field(default=default, exclude_if=lambda value: not value)


class InputRecord(NamedTuple):
    """A file's URL, its size, and its ETag or modification time."""

    url: str
    size: int
    stamp: str


class BandRecord(NamedTuple):
    """One band of a patch.

    The indices in `inputs` of its image and weight map; the image's reduction; its zero point and
    the source of that (a table's URL, `header`, `unit` or `unknown`), both null if it is
    uncalibrated; and the digest and URL of the offset grid of an iDR6 model.
    """

    image: int
    weights: int | None
    reduction: str
    zero_point: float | None
    source: str | None
    offset_grid: tuple[str, str] | None


class GridRecord(NamedTuple):
    """The height and width of a cube, and the FITS cards of its WCS, one per line."""

    shape: tuple[int, int]
    cards: str


class PatchRecord(StoredRecord):
    """The inputs, settings and stage outputs of one patch."""

    field: str
    inputs: list[InputRecord]
    bands: dict[str, BandRecord] = _declare_optional({})
    grid: GridRecord | None = _declare_optional(None)
    exact_cube: bool = _declare_optional(False)
    software: str | None = _declare_optional(None)
    """The version of splusdist that measured the patch."""
    cube: str
    galaxies: str
    """The output of the measure stage: an Arrow file that includes each galaxy's mask."""
    rejections: str | None = _declare_optional(None)
    """The Arrow file of the detections that got no row; absent for targets, and before 0.2.0."""
    mag_limit: float | None
    """The magnitude limit of the detection; null if a table of targets was measured."""
    targets: str | None = _declare_optional(None)
    """A digest of the targets that were measured."""
    predictions: dict[str, str] = {}
    """The Arrow file of each model's predictions, by model key. Its rows match `galaxies`."""
    row_count: Annotated[int, Field(alias="rows")] = 0
    """The number of rows in `galaxies`, including duplicates of another patch's detections."""
    crc: int = 0
    """The CRC-32 of `galaxies`. Files that refer to its rows by index have this in their keys."""
    circle: tuple[float, float, float] = (0, 0, 180)
    """The RA, Dec and radius, in degrees, of a circle that contains the patch."""
    seconds: dict[str, float] = {}
    """The workers' time, by step."""

    @property
    def measure_outputs(self) -> list[str]:
        """The paths of the footprint, the rejections if any, and the galaxies."""
        footprint = paths.get_footprint_path(self.galaxies)
        return [footprint, *filter(None, [self.rejections]), self.galaxies]


class ModelRecord(StoredRecord):
    """The identity and outputs of a model."""

    name: str
    key: str
    """A digest of the weights and the preprocessing."""
    classes: list[str]
    dimension: int
    outputs: list[str] = _declare_optional([])
    """The columns of its other heads."""
    dereddens: bool = _declare_optional(False)
    """Whether its results depend on `ebv`."""

    @property
    def is_classifier(self) -> bool:
        """Whether it has catalogue columns. An encoder has only embeddings."""
        return bool(self.classes or self.outputs)


class PartitionRecord(StoredRecord):
    """The catalogue rows and embeddings of one HEALPix cell."""

    order: int
    pixel: int
    row_count: Annotated[int, Field(alias="rows")]
    vector_count: Annotated[int, Field(alias="vectors")]
    """The number of rows that have an embedding."""
    key: str
    """A digest of the inputs of the partition's files, which are reused while it is unchanged."""
    files: dict[str, Checksum] = {}
    """The size and CRC-32 of each file."""

    @property
    def cell(self) -> Cell:
        return Cell(self.order, self.pixel)

    @property
    def directory(self) -> str:
        return f"{paths.PARTITIONS}/{self.cell.name}-{self.key}"

    @property
    def rows_path(self) -> str:
        return f"{self.directory}/{paths.CATALOGUE}/{self.cell.path}"

    @property
    def embeddings_path(self) -> str:
        """The path of the embeddings, which exists only if `vector_count` is not 0."""
        return f"{self.directory}/{paths.EMBEDDINGS}/{self.cell.name}.parquet"


class Fault(StoredRecord):
    """A field that failed, and the error message."""

    field: str
    message: Annotated[str, Field(alias="cause")]


class Scatter(StoredRecord):
    """The scatter of a column between two fields' measurements of the same galaxy."""

    column: str
    unit: str
    pair_count: Annotated[int, Field(alias="pairs")]
    sigma: float
    """The error of one measurement: the median absolute difference over 0.6745 √2."""
    pull: float | None
    """The same in units of the quoted errors, so 1 if they are correct; null without errors."""


class Manifest(StoredRecord):
    """One published version of a run. It is written last, and never modified."""

    format: Literal[2, 3] = 3
    version: int
    created: str
    software: str
    settings: dict[str, Any]
    """The settings of the command that published the version. Each patch records its own."""
    faults: list[Fault]
    seconds: dict[str, float] = {}
    """The workers' time on all the patches and on this publish, by step."""
    scatter: list[Scatter] = []
    classifier: ModelRecord | None
    encoder: ModelRecord | None
    index: IndexMetadata | None = Field(default=None, repr=False)
    dust_maps: list[InputRecord] = []
    directory: Annotated[str, Field(alias="folder")]
    """The directory of the files that belong to this version only."""
    files: dict[str, Checksum] = Field(default={}, repr=False)
    """The size and CRC-32 of those files and of the index's."""
    selection_paths: Annotated[list[str], Field(alias="choices", repr=False)] = []
    """For each group of patches, the Parquet file that selects each galaxy's primary detection."""
    target_list_path: Annotated[str | None, Field(alias="uncovered")]
    """The Parquet file of all targets and their tables. Unmeasured targets have empty rows."""
    target_tables: list[str] = _declare_optional([])
    """The URLs of the tables that those targets came from."""
    partitions: list[PartitionRecord] = Field(repr=False)
    patches: dict[str, PatchRecord] = Field(repr=False)
    checksum: Annotated[int, Field(alias="seal")] = 0
    """The CRC-32 of the JSON of all other fields."""

    @property
    def row_count(self) -> int:
        return sum(partition.row_count for partition in self.partitions)

    @property
    def partition_starts(self) -> np.ndarray:
        """The row number at which each partition starts, followed by `row_count`."""
        return np.cumsum([0, *(partition.row_count for partition in self.partitions)])

    def with_checksum(self) -> Self:
        """Return a copy whose `checksum` matches its other fields."""
        checksum = zlib.crc32(self.model_dump_json(exclude={"checksum"}).encode())
        return self.model_copy(update={"checksum": checksum})


class _ManifestHeader(BaseModel):
    format: int


def commit_manifest(output_directory: Directory, manifest: Manifest) -> bool:
    """Store `manifest` as the newest version. Return False if its number is already in use."""
    path = paths.get_manifest_path(manifest.version)
    return output_directory.write_if_absent(path, manifest.model_dump_json().encode())


def list_manifest_paths(output_directory: Directory) -> list[str]:
    """Return the paths of the committed manifests, oldest first.

    A version directory without a manifest is being written, or was abandoned.
    """
    names = output_directory.list_names(paths.VERSIONS)
    return [f"{paths.VERSIONS}/{name}" for name in names if re.fullmatch(r"\d{6}\.json", name)]


def read_latest_manifest(output_directory: Directory) -> Manifest | None:
    """Return the manifest of the newest version, or None if no version has been published."""
    manifest_paths = list_manifest_paths(output_directory)
    if not manifest_paths:
        return None
    path = manifest_paths[-1]
    content = output_directory.read(path)
    with suppress(ValidationError):
        return Manifest.model_validate_json(content)
    with suppress(ValidationError):
        header = _ManifestHeader.model_validate_json(content)
        check_format_version(output_directory.get_url(), header.format, MANIFEST_FORMAT)
    raise InputError(
        f"{output_directory.get_url(path)} is corrupt: delete it, and repeat `splusdist run`"
    )
