"""The metadata of an index. Its files are immutable, so the metadata defines a complete version."""

# ruff: noqa: RUF012 (pydantic copies mutable defaults)

import json
from bisect import bisect_right
from collections.abc import Callable, Iterable
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import Field

from splusdist.core.errors import (
    InputError,
    UnsupportedFormatError,
    check_format_version,
    wrap_read_errors,
)
from splusdist.core.hashing import compute_digest
from splusdist.storage.directory import Directory
from splusdist.stores.records import StoredRecord

INDEX_FORMAT = 2
INDEX_METADATA_FILE = "index.json"
INDEX_FILES_DIRECTORY = "files"

# Like `itertools.starmap`; it may run the tasks on workers.
Starmap = Callable[[Callable, Iterable[tuple]], Iterable[Any]]


class EmbeddingSource(NamedTuple):
    """A Parquet file of `id` and `embedding`. Its rows are replaced when its key changes.

    The index records each row's position in its source. If `catalogue_url` is set, it records the
    position of the row's id in that Parquet file instead.
    """

    name: str
    key: str
    url: str
    row_count: int
    catalogue_url: str | None = None


class StoredFile(StoredRecord):
    """A file's path in the index's directory, and its size in bytes."""

    name: str
    size: int


class Extent(StoredRecord):
    """Consecutive rows of a shard that come from one source."""

    source: str
    key: str
    start: int
    row_count: Annotated[int, Field(alias="rows")]

    @property
    def stop(self) -> int:
        return self.start + self.row_count


class ShardRecord(StoredRecord):
    """One file of vectors and ids, and the file of its codes."""

    vectors: StoredFile
    row_count: Annotated[int, Field(alias="rows")]
    extents: list[Extent]
    """Rows in no extent are tombstoned: their source was replaced or removed."""
    codes: StoredFile | None = None
    outlier_count: Annotated[int, Field(alias="strays")] = 0
    """The number of rows beyond the training's outlier threshold (`usual_error`)."""

    @property
    def live_row_count(self) -> int:
        return sum(extent.row_count for extent in self.extents)

    def find_source(self, row_index: int) -> str:
        """Return the name of the source of a live row."""
        extent_index = bisect_right(self.extents, row_index, key=lambda extent: extent.start) - 1
        return self.extents[extent_index].source


class CandidateIndexRecord(StoredRecord):
    """One FAISS index of the codes of consecutive shards."""

    file: StoredFile
    shard_count: Annotated[int, Field(alias="shards")]


class TrainingRecord(StoredRecord):
    """The projection and quantisers that all shards share."""

    file: StoredFile
    row_count: Annotated[int, Field(alias="rows")]
    """The size of the index when it was trained."""
    outlier_threshold: Annotated[float, Field(alias="usual_error")]
    """99% of its rows were within this squared distance of their cell's centre."""


class Tuning(StoredRecord):
    """The cheapest search parameters that reached the target recall, and the measured recall."""

    cell_count: Annotated[int, Field(alias="cells")]
    candidate_count: Annotated[int, Field(alias="candidates")]
    recall: float
    """The recall of the 10 nearest neighbours, for indexed vectors held out from the tuning."""
    query_count: Annotated[int, Field(alias="queries")]
    row_count: Annotated[int, Field(alias="rows")]
    """The size of the index when the recall was measured."""
    rows_written: int = 0
    """The number of rows written since then."""


class IndexMetadata(StoredRecord):
    """The shards of an index, their codes and the training that they share."""

    format: Literal[2] = 2
    metric: Literal["cosine"] = "cosine"
    dimension: int
    encoder: dict[str, str]
    """The name and the key of the model that computed the embeddings, if known."""
    shards: list[ShardRecord] = []
    training: TrainingRecord | None = None
    """Null while the index is exact."""
    candidate_indexes: Annotated[list[CandidateIndexRecord], Field(alias="sieves")] = []
    tuning: Tuning | None = None

    @property
    def row_count(self) -> int:
        """The number of live rows."""
        return sum(shard.live_row_count for shard in self.shards)

    @property
    def sources(self) -> dict[str, str]:
        """The key of each source, by name."""
        return {extent.source: extent.key for shard in self.shards for extent in shard.extents}

    @property
    def key(self) -> str:
        """A digest that changes when the contents change."""
        return compute_digest(self.encoder, self.sources)

    @property
    def files(self) -> dict[str, int]:
        """The size of each file in use, by its path in the index's directory."""
        files = [file for shard in self.shards for file in (shard.vectors, shard.codes) if file]
        files += [record.file for record in self.candidate_indexes]
        if self.training:
            files.append(self.training.file)
        return {file.name: file.size for file in files}


def read_index_metadata(directory: Directory) -> IndexMetadata | None:
    """Return the metadata of the index in `directory`, or None if it has no index.json."""
    url = directory.get_url(INDEX_METADATA_FILE)
    with wrap_read_errors(url):
        if not directory.exists(INDEX_METADATA_FILE):
            return None
        content = directory.read(INDEX_METADATA_FILE)
    try:
        values = json.loads(content)
        check_format_version(directory.get_url(), values["format"], INDEX_FORMAT)
        return IndexMetadata.model_validate(values)
    except UnsupportedFormatError:  # a subclass of ValueError
        raise
    except (ValueError, LookupError, TypeError):
        raise InputError(f"{url} is corrupt") from None


def write_index_metadata(directory: Directory, metadata: IndexMetadata) -> None:
    """Replace index.json atomically, which makes the version in `metadata` visible."""
    directory.write(INDEX_METADATA_FILE, metadata.model_dump_json(indent=1).encode())
