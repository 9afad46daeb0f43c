import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from splusdist import InputError
from splusdist.stores.index import building, layout
from splusdist.stores.index.metadata import EmbeddingSource, Extent, ShardRecord, StoredFile
from splusdist.stores.index.search import Index

pytestmark = pytest.mark.usefixtures("small_limits")


def build_harness(make_harness, make_vectors, source_count=8):
    harness = make_harness()
    for number in range(source_count):
        harness.set_source(f"f{number}", make_vectors(500, number))
    harness.update_index()
    return harness


def test_new_source_is_added_without_rebuild(make_harness, make_vectors):
    harness = build_harness(make_harness, make_vectors)
    previous = harness.metadata
    for source in harness.sources.values():
        harness.directory.fs.rm(source.url)  # the update must not read them
    harness.set_source("new", make_vectors(30, 50))
    index = harness.update_index()
    assert harness.task_names == ["write_shard", "encode_shard", "build_candidate_index"]
    assert previous.files.items() < harness.metadata.files.items()
    assert list(index.search(make_vectors(30, 50), 1)[1][:, 0]) == harness.expected["new"][0]
    assert len(Index(harness.directory.get_url(), previous)) == 4000

    current = harness.metadata
    harness.update_index()
    assert not harness.task_names and harness.metadata == current


def test_random_updates_leave_only_live_rows(make_harness, make_vectors):
    harness, rng = make_harness(), np.random.default_rng(0)
    candidate_index_counts = set()
    for step in range(24):
        name = f"f{rng.integers(7)}"
        if step > 15 and len(harness.expected) > 1:
            harness.remove_source(next(iter(harness.expected)))
        else:
            harness.set_source(name, make_vectors(rng.integers(1, 700), step))
        index = harness.update_index()
        candidate_index_counts.add(len(harness.metadata.candidate_indexes))
        assert len(index) == len(harness.ids)
        np.testing.assert_allclose(index.vectors(harness.ids), harness.vectors, atol=3e-4)
        queries = make_vectors(30, max(step - 3, 0))  # some are rows that have been replaced
        ids = index.search(queries, 1 if len(index) < 10 else 10, effort=2)[1]
        assert set(ids.ravel()) <= set(harness.ids)
        assert harness.measure_recall(ids, queries) >= 0.95
    assert candidate_index_counts >= {0, 1} and harness.metadata.training is None


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.integers(0, 30), st.integers(0, 250)), max_size=60))
def test_shard_count_and_tombstone_fraction_stay_bounded(changes):
    sources, shards, serial = {}, [], itertools.count()
    for name, row_count in changes:
        sources[name] = EmbeddingSource(str(name), str(next(serial)), "", row_count)
        source_keys = {source.name: source.key for source in sources.values()}
        live_shards = layout.tombstone_stale_rows(shards, source_keys)
        shards, plans = layout.plan_shards(live_shards, [sources[name]], 100, False)
        for row_ranges in plans:
            starts = np.cumsum([0, *(row_range.row_count for row_range in row_ranges)])
            extents = [
                Extent(
                    source=row_range.source,
                    key=row_range.key,
                    start=start,
                    row_count=row_range.row_count,
                )
                for row_range, start in zip(row_ranges, starts, strict=False)
            ]
            file = StoredFile(name=str(next(serial)), size=0)
            shards.append(ShardRecord(vectors=file, row_count=starts[-1], extents=extents))
        assert sum(shard.live_row_count for shard in shards) == sum(
            source.row_count for source in sources.values()
        )
        assert all(
            shard.row_count <= 100 and 3 * shard.live_row_count >= 2 * shard.row_count
            for shard in shards
        )
        assert sum(shard.row_count < 50 for shard in shards) <= 7


def test_index_retrains_after_growth_and_distribution_shift(make_harness, make_vectors):
    harness = build_harness(make_harness, make_vectors, 3)
    harness.set_source("more", make_vectors(500, 20))
    harness.update_index()
    assert (
        "train_quantisers" not in harness.task_names and harness.metadata.tuning.row_count == 2000
    )

    harness.set_source("most", make_vectors(2600, 21))
    harness.update_index()
    assert harness.metadata.training.row_count == 4600

    outliers = make_vectors(300, 22, manifold_seed=1)
    harness.set_source("outliers", outliers)
    index = harness.update_index()
    assert harness.metadata.training.row_count == 4900
    assert harness.measure_recall(index.search(outliers)[1], outliers) >= 0.95


@pytest.mark.parametrize(
    "distribution", ["noise", "clustered", "offset", "duplicates", "constant", "flat"]
)
def test_degenerate_distributions_keep_recall(make_harness, distribution):
    rng = np.random.default_rng(0)
    noise, centres = rng.normal(size=(3200, 80)), rng.normal(size=(20, 80))
    vectors = {
        "noise": noise,
        "clustered": centres[rng.integers(20, size=3200)] + 0.03 * noise,
        "offset": centres[0] + 0.001 * noise[:, :8] @ centres[1:9],
        "duplicates": np.where(rng.random((3200, 1)) < 0.3, centres[0], noise),
        "constant": np.ones_like(noise),
        "flat": noise[:, :3],
    }[distribution]
    vectors = (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32)
    harness = make_harness(vectors.shape[1])
    harness.set_source("all", vectors[200:])
    index, queries = harness.update_index(), vectors[:200]
    ids = index.search(queries)[1]
    vectors_by_id = dict(zip(harness.ids, harness.vectors.astype(float), strict=True))
    cosines = [
        [vectors_by_id[id] @ query for id in row] for query, row in zip(queries, ids, strict=True)
    ]
    tenth_similarities = harness.find_exact_neighbours(queries, 10).similarities[:, -1:]
    assert (cosines >= tenth_similarities - 1e-7).mean() >= 0.95 and index.recall >= 0.955


def test_recorded_recall_reflects_cluster_that_codes_cannot_resolve(make_harness, make_vectors):
    harness = build_harness(make_harness, make_vectors)
    cluster = make_vectors(1, 0) + 0.01 * make_vectors(350, 30, manifold_seed=1)
    harness.set_source("cluster", cluster / np.linalg.norm(cluster, axis=1, keepdims=True))
    index, queries = harness.update_index(), harness.vectors[::5]
    recall = harness.measure_recall(index.search(queries)[1], queries)
    assert recall >= 0.945 and index.recall == pytest.approx(recall, abs=0.025)


def test_missing_file_is_reported_and_rebuilt(make_harness, make_vectors):
    harness = build_harness(make_harness, make_vectors, 4)
    shard_path = harness.metadata.shards[1].vectors.name
    harness.directory.write(shard_path, harness.directory.read(shard_path)[:-9])
    with pytest.raises(InputError, match=f"{shard_path} is corrupt"):
        harness.open_index().search(make_vectors(1, 0))
    harness.directory.remove(shard_path)
    with pytest.raises(InputError, match=shard_path):
        harness.open_index().search(make_vectors(1, 0))
    harness.metadata = building.salvage_index(harness.directory, harness.metadata)
    np.testing.assert_allclose(
        harness.update_index().vectors(harness.ids), harness.vectors, atol=3e-4
    )
