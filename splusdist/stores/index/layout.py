"""Planning which shards an update retains, and the contents of the new ones. No I/O."""

from collections.abc import Sequence
from typing import NamedTuple

from splusdist.stores.index.metadata import EmbeddingSource, ShardRecord, StoredFile

MAX_TOMBSTONE_FRACTION = 1 / 3  # a shard with more is rewritten


class SourceRowRange(NamedTuple):
    """Rows of one source for a new shard. `origin` is the source's file or an existing shard."""

    source: str
    key: str
    origin: EmbeddingSource | StoredFile
    start: int
    row_count: int


def tombstone_stale_rows(
    shards: Sequence[ShardRecord], source_keys: dict[str, str]
) -> list[ShardRecord]:
    """Drop the extents whose source and key are not in `source_keys`, and any emptied shard."""
    live_shards = []
    for shard in shards:
        extents = [
            extent for extent in shard.extents if source_keys.get(extent.source) == extent.key
        ]
        if extents:
            live_shards.append(shard.model_copy(update={"extents": extents}))
    return live_shards


def plan_shards(
    shards: Sequence[ShardRecord],
    new_sources: Sequence[EmbeddingSource],
    capacity: int,
    rewrite_all: bool,
) -> tuple[list[ShardRecord], list[list[SourceRowRange]]]:
    """Return the shards to retain, and the row ranges of each new shard of at most `capacity` rows.

    A small shard is merged with new rows that are at least half as many, so that both the number
    of small shards and the number of rewrites of a row grow as the logarithm of the appends.
    """
    rewritten = [
        shard
        for shard in shards
        if rewrite_all
        or shard.row_count - shard.live_row_count > MAX_TOMBSTONE_FRACTION * shard.row_count
    ]
    row_count = sum(source.row_count for source in new_sources)
    row_count += sum(shard.live_row_count for shard in rewritten)
    for shard in sorted(shards, key=lambda shard: shard.live_row_count):
        if shard not in rewritten and shard.live_row_count < min(2 * row_count + 1, capacity // 2):
            rewritten.append(shard)
            row_count += shard.live_row_count
    row_ranges = [
        SourceRowRange(extent.source, extent.key, shard.vectors, extent.start, extent.row_count)
        for shard in shards
        if shard in rewritten
        for extent in shard.extents
    ]
    row_ranges += [
        SourceRowRange(source.name, source.key, source, 0, source.row_count)
        for source in new_sources
    ]
    retained = [shard for shard in shards if shard not in rewritten]
    return retained, _split_into_shards(row_ranges, row_count, capacity)


def _split_into_shards(
    row_ranges: Sequence[SourceRowRange], row_count: int, capacity: int
) -> list[list[SourceRowRange]]:
    """Distribute the ranges over the fewest shards, of equal size."""
    shards: list[list[SourceRowRange]] = [[] for _ in range(-(-row_count // capacity))]
    shard_size = -(-row_count // max(len(shards), 1))
    assigned_count = 0
    for row_range in row_ranges:
        start, stop = row_range.start, row_range.start + row_range.row_count
        while start < stop:
            shard_index, filled_count = divmod(assigned_count, shard_size)
            count = min(stop - start, shard_size - filled_count)
            shards[shard_index].append(row_range._replace(start=start, row_count=count))
            start += count
            assigned_count += count
    return [shard for shard in shards if shard]
