"""Extending a standalone index with embedding files. Sources that it already has are retained."""

import os
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from splusdist.core.errors import InputError
from splusdist.core.hashing import compute_digest
from splusdist.inputs.discovery import File, list_files, read_concurrently
from splusdist.storage.directory import Directory
from splusdist.stores.index.building import RETUNE_FRACTION, update_index_files
from splusdist.stores.index.metadata import EmbeddingSource, IndexMetadata, ShardRecord, Starmap
from splusdist.stores.index.shards import IndexShard, list_live_rows, make_duplicate_id_error
from splusdist.stores.index.sources import read_header

PARQUET_SUFFIXES = (".parquet", ".pq", ".parq")


class ExtensionPlan(NamedTuple):
    """The version to extend, and the sources that are new or have changed."""

    base_metadata: IndexMetadata
    changed_sources: list[EmbeddingSource]

    @property
    def row_count(self) -> int:
        return sum(source.row_count for source in self.changed_sources)


def find_embedding_files(inputs: Sequence[str]) -> list[File]:
    """Return the distinct Parquet files at or under `inputs`, sorted, with symlinks resolved."""
    files_by_url = {}
    for location in inputs:
        files = list(list_files(location, PARQUET_SUFFIXES, "embeddings"))
        if not files:
            suffixes = ", ".join(PARQUET_SUFFIXES)
            raise InputError(f"no embeddings found in {location}: no name ends in {suffixes}")
        for file in files:
            url = os.path.realpath(file.url) if os.path.isabs(file.url) else file.url
            files_by_url[url] = file._replace(url=url)
    return sorted(files_by_url.values())


def plan_extension(
    files: Sequence[File], previous: IndexMetadata | None, index_url: str, encoder: str | None
) -> ExtensionPlan:
    """Select the files that are new or have changed, and validate their headers.

    Parameters
    ----------
    files
        The embedding files. They must agree with each other and with `previous` in dimension and
        encoder.
    previous
        The existing index, if any.
    index_url
        The name of the index in error messages.
    encoder
        The value of `--encoder`, if set.
    """
    keys = {file.url: compute_digest(file.size, file.revision) for file in files}
    previous_keys = previous.sources if previous else {}
    changed_urls = [url for url, key in keys.items() if previous_keys.get(url) != key]

    # Each distinct value, with the first input that declares it.
    dimensions = {previous.dimension: index_url} if previous else {}
    encoders = {previous.encoder["name"]: index_url} if previous and previous.encoder else {}
    if encoder:
        encoders.setdefault(encoder, "--encoder")
    changed_sources = []
    for url, header in zip(changed_urls, read_concurrently(read_header, changed_urls), strict=True):
        if isinstance(header, Exception):
            raise header
        if header.dimension:
            dimensions.setdefault(header.dimension, url)
        if header.encoder:
            encoders.setdefault(header.encoder, url)
        changed_sources.append(EmbeddingSource(url, keys[url], url, header.row_count))
    _require_single_value("dimension", dimensions)
    _require_single_value("encoder", encoders)
    if not dimensions:
        raise InputError(f"{changed_urls[0]} has no rows")

    base_metadata = previous or IndexMetadata(dimension=next(iter(dimensions)), encoder={})
    identity = {"name": next(iter(encoders))} if encoders else {}
    return ExtensionPlan(base_metadata.model_copy(update={"encoder": identity}), changed_sources)


def extend_index(directory: Directory, plan: ExtensionPlan, starmap: Starmap) -> IndexMetadata:
    """Write the files for `plan`, and return the new metadata. Raise if an id is duplicated."""
    sources: dict[str, EmbeddingSource] = {}
    for shard in plan.base_metadata.shards:
        for extent in shard.extents:
            name = extent.source
            row_count = extent.row_count + (sources[name].row_count if name in sources else 0)
            sources[name] = EmbeddingSource(name, extent.key, name, row_count)
    sources |= {source.name: source for source in plan.changed_sources}

    def validate_shards(shards: list[ShardRecord]) -> None:
        arguments = [
            (directory, shard, shards[:index])
            for index, shard in enumerate(shards)
            if index and not shard.codes
        ]
        list(starmap(reject_duplicate_ids, arguments))

    return update_index_files(
        directory,
        plan.base_metadata,
        list(sources.values()),
        starmap,
        validate_shards,
        max_written_fraction=RETUNE_FRACTION,
    )


def reject_duplicate_ids(
    directory: Directory, record: ShardRecord, earlier_records: Sequence[ShardRecord]
) -> None:
    """Raise if a live id of `record` is live in an earlier shard. Map one of those at a time."""
    shard = IndexShard(directory, record.vectors)
    is_live = np.isin(shard.sorted_rows, list_live_rows(record))
    ids, rows = shard.sorted_ids[is_live], shard.sorted_rows[is_live]
    for earlier in earlier_records:
        earlier_rows = IndexShard(directory, earlier.vectors).find_rows(ids)
        duplicates = np.flatnonzero(np.isin(earlier_rows, list_live_rows(earlier)))
        if len(duplicates):
            index = duplicates[0]
            raise make_duplicate_id_error(
                ids[index].decode(),
                earlier.find_source(earlier_rows[index]),
                record.find_source(rows[index]),
            )


def _require_single_value[T](property_name: str, origins_by_value: dict[T, str]) -> None:
    if len(origins_by_value) > 1:
        (expected, expected_origin), (actual, actual_origin), *_ = origins_by_value.items()
        raise InputError(
            f"{actual_origin} has the {property_name} {actual}, "
            f"but {expected_origin} has {expected}"
        )
