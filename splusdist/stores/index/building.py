"""Updating an index. An update only writes new files, so the previous version stays readable."""

from collections.abc import Callable, Sequence

from splusdist.core.errors import InputError
from splusdist.storage.directory import Directory
from splusdist.stores.index.candidates import build_candidate_index
from splusdist.stores.index.layout import plan_shards, tombstone_stale_rows
from splusdist.stores.index.metadata import (
    INDEX_FILES_DIRECTORY,
    CandidateIndexRecord,
    EmbeddingSource,
    IndexMetadata,
    ShardRecord,
    Starmap,
    TrainingRecord,
)
from splusdist.stores.index.recall import tune_search
from splusdist.stores.index.shards import write_shard
from splusdist.stores.index.training import encode_shard, train_quantisers

MAX_EXACT_ROWS = 50_000
MAX_ROWS = 100_000_000
MAX_SHARD_VALUES = 2**27  # 256 MB of float16
MAX_SHARD_ROWS = 2**19
RETRAIN_SIZE_RATIO = 3  # growth or shrinkage since the training
MAX_OUTLIER_FRACTION = 0.02  # it is 0.01 immediately after training
MAX_RECENT_FRACTION = 1 / 8  # the size of the second candidate index, relative to the main one
RETUNE_FRACTION = 0.01  # of the rows, added or removed: it bounds the loss of recall


def update_index_files(
    directory: Directory,
    previous: IndexMetadata,
    sources: Sequence[EmbeddingSource],
    starmap: Starmap,
    validate_shards: Callable[[list[ShardRecord]], None] = lambda shards: None,
    max_written_fraction: float = 1 / 2,
) -> IndexMetadata:
    """Write the files of an index that contains exactly `sources`.

    Parameters
    ----------
    directory
        The directory of the index.
    previous
        The version to update. Sources that it contains with the same key are not read.
    sources
        All sources of the new version.
    starmap
        Runs the tasks.
    validate_shards
        Called with all shards before the new ones are encoded. It may raise to reject them.
    max_written_fraction
        Tune the search again once this fraction of the rows has been written since the last tuning.
        The default is high because a run rewrites whole partitions, mostly with unchanged rows.

    Returns
    -------
    IndexMetadata
        The new version, which the caller must store to make it visible.
    """
    row_count = sum(source.row_count for source in sources)
    if row_count > MAX_ROWS:
        raise InputError(f"an index supports at most {MAX_ROWS:,} vectors, not {row_count:,}")
    is_exact = row_count <= MAX_EXACT_ROWS
    was_exact = previous.training is None

    shards = tombstone_stale_rows(previous.shards, {source.name: source.key for source in sources})
    indexed_names = {extent.source for shard in shards for extent in shard.extents}
    new_sources = [
        source for source in sources if source.row_count and source.name not in indexed_names
    ]
    capacity = min(MAX_SHARD_VALUES // previous.dimension, MAX_SHARD_ROWS)
    retained_shards, plans = plan_shards(shards, new_sources, capacity, is_exact != was_exact)
    arguments = [(directory, row_ranges, previous.dimension, is_exact) for row_ranges in plans]
    shards = [*retained_shards, *starmap(write_shard, arguments)]
    validate_shards(shards)
    current = IndexMetadata(dimension=previous.dimension, encoder=previous.encoder, shards=shards)
    if is_exact:
        return current

    current = _compress_index(directory, previous, current, starmap)
    if (tuning := previous.tuning) and current.training == previous.training:
        rows_written = tuning.rows_written + sum(source.row_count for source in new_sources)
        has_similar_size = abs(row_count / tuning.row_count - 1) <= RETUNE_FRACTION
        if has_similar_size and rows_written <= max_written_fraction * row_count:
            tuning = tuning.model_copy(update={"rows_written": rows_written})
            return current.model_copy(update={"tuning": tuning})
    return current.model_copy(update={"tuning": tune_search(directory, current, starmap)})


def salvage_index(directory: Directory, metadata: IndexMetadata) -> IndexMetadata:
    """Return `metadata` without the parts that depend on missing files, to be rebuilt."""
    stored_paths = {
        f"{INDEX_FILES_DIRECTORY}/{name}" for name in directory.list_names(INDEX_FILES_DIRECTORY)
    }
    missing_paths = metadata.files.keys() - stored_paths
    if not missing_paths:
        return metadata
    lost_sources = {
        extent.source
        for shard in metadata.shards
        if shard.vectors.name in missing_paths
        for extent in shard.extents
    }
    source_keys = {name: key for name, key in metadata.sources.items() if name not in lost_sources}
    shards = [
        shard.model_copy(update={"codes": None})
        for shard in tombstone_stale_rows(metadata.shards, source_keys)
    ]
    return IndexMetadata(dimension=metadata.dimension, encoder=metadata.encoder, shards=shards)


def _compress_index(
    directory: Directory, previous: IndexMetadata, current: IndexMetadata, starmap: Starmap
) -> IndexMetadata:
    """Return `current` with codes and candidate indexes, retraining only if necessary."""

    def encode_shards(training: TrainingRecord, stale: list[ShardRecord]) -> list[ShardRecord]:
        """Return all shards, with new codes for those in `stale`."""
        encoded = iter(starmap(encode_shard, [(directory, shard, training) for shard in stale]))
        return [next(encoded) if shard in stale else shard for shard in current.shards]

    training, shards, row_count = previous.training, current.shards, current.row_count
    if training and 1 / RETRAIN_SIZE_RATIO < row_count / training.row_count < RETRAIN_SIZE_RATIO:
        shards = encode_shards(training, [shard for shard in shards if not shard.codes])
        live_outlier_count = sum(
            shard.outlier_count * shard.live_row_count / shard.row_count for shard in shards
        )
        if live_outlier_count > MAX_OUTLIER_FRACTION * row_count:
            training = None
    else:
        training = None
    if training is None:
        (training,) = starmap(train_quantisers, [(directory, shards, current.dimension)])
        shards = encode_shards(training, current.shards)
        previous = previous.model_copy(update={"candidate_indexes": []})
    candidate_indexes = _update_candidate_indexes(directory, previous, training, shards, starmap)
    return current.model_copy(
        update={"shards": shards, "training": training, "candidate_indexes": candidate_indexes}
    )


def _update_candidate_indexes(
    directory: Directory,
    previous: IndexMetadata,
    training: TrainingRecord,
    shards: list[ShardRecord],
    starmap: Starmap,
) -> list[CandidateIndexRecord]:
    """Return one candidate index of all shards, or the previous main one and one of the rest.

    The main one is reused while its shards are unchanged and the later shards are small.
    """
    files = [shard.vectors for shard in shards]
    if files == [shard.vectors for shard in previous.shards] and previous.candidate_indexes:
        return previous.candidate_indexes
    reused: list[CandidateIndexRecord] = []
    remaining_shards, first_address = shards, 0
    if previous.candidate_indexes:
        main_index = previous.candidate_indexes[0]
        main_shards = previous.shards[: main_index.shard_count]
        recent_shards = shards[len(main_shards) :]
        main_row_count = sum(shard.row_count for shard in main_shards)
        recent_row_count = sum(shard.row_count for shard in recent_shards)
        is_unchanged = files[: len(main_shards)] == [shard.vectors for shard in main_shards]
        if is_unchanged and recent_row_count <= MAX_RECENT_FRACTION * main_row_count:
            reused, remaining_shards, first_address = [main_index], recent_shards, main_row_count
    arguments = [(directory, training.file, remaining_shards, first_address)]
    return [*reused, *starmap(build_candidate_index, arguments if remaining_shards else [])]
