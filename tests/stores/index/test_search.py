import faiss
import numpy as np
import pyarrow as pa
import pytest

from splusdist import InputError
from splusdist.stores.index import ranking, search


@pytest.fixture(scope="module")
def harness(small_limits, make_harness, make_vectors):
    """Return a compressed index with tombstones and a second candidate index."""
    harness = make_harness()
    for number in range(12):
        harness.set_source(f"f{number}", make_vectors(500, number))
    harness.update_index()
    harness.set_source("f3", make_vectors(400, 33))
    harness.index = harness.update_index()
    assert len(harness.metadata.candidate_indexes) == 2
    assert any(shard.live_row_count < shard.row_count for shard in harness.metadata.shards)
    return harness


def test_small_index_equals_brute_force(make_harness, make_vectors):
    harness = make_harness()
    for number, row_count in enumerate((500, 100, 3)):
        harness.set_source(f"f{number}", make_vectors(row_count, number))
        index = harness.update_index()
    queries = make_vectors(30, 99)
    similarities, ids = index.search(5 * queries, k=10)
    expected = harness.find_exact_neighbours(queries, 10)
    assert len(harness.metadata.shards) == 3 and index.recall == 1
    np.testing.assert_array_equal(ids, expected.ids)
    np.testing.assert_allclose(similarities, expected.similarities, atol=1e-6)


def test_recorded_recall_matches_recall_of_new_queries(harness, make_vectors):
    queries = make_vectors(500, 99)
    similarities, ids = harness.index.search(queries)
    recall = harness.measure_recall(ids, queries)
    assert 0.95 <= recall < 1
    assert harness.index.recall == pytest.approx(recall, abs=0.02)
    vectors_by_id = dict(zip(harness.ids, harness.vectors, strict=True))
    cosines = [
        [vectors_by_id[id] @ query for id in row] for query, row in zip(queries, ids, strict=True)
    ]
    np.testing.assert_allclose(similarities, cosines, atol=2e-4)
    assert (np.diff(similarities) <= 0).all()


@pytest.mark.parametrize("k", [1, 100, 1000, 7000])
def test_recall_is_kept_for_any_k(harness, make_vectors, k):
    queries = make_vectors(2000 // k + 5, 98)
    _, ids = harness.index.search(queries, k)
    assert harness.measure_recall(ids[:, : len(harness.ids)], queries) >= 0.95
    assert all(id is None for id in ids[:, len(harness.ids) :].ravel())


@pytest.mark.parametrize("low_memory", [False, True])
def test_kernel_and_threads_agree_with_numpy(harness, make_vectors, monkeypatch, low_memory):
    queries = make_vectors(100, 97)
    expected = harness.index.search(queries)
    monkeypatch.setattr(ranking, "MAX_NUMPY_VALUES", 0)
    monkeypatch.setattr(faiss, "omp_get_max_threads", lambda: 3)
    monkeypatch.setattr(faiss, "omp_set_num_threads", lambda count: None)
    actual = harness.open_index(low_memory=low_memory).search(queries)
    assert (actual[1] == expected[1]).mean() > 0.99  # codes tie at the end of a shortlist
    np.testing.assert_allclose(actual[0][:, 0], expected[0][:, 0], atol=1e-6)


@pytest.mark.parametrize("count", [0, 3, 10, 60, 600, 3000])
@pytest.mark.parametrize("is_distant", [False, True])
def test_filtered_search_returns_k_rows_if_k_are_allowed(harness, make_vectors, count, is_distant):
    queries = make_vectors(40, 96)
    queries = queries[np.argsort(-queries @ queries[0])[:10]]
    order = (
        np.argsort(harness.vectors @ queries[0])
        if is_distant
        else np.arange(len(harness.ids))[::-1]
    )
    among = order[:count]
    similarities, ids = harness.index.search(queries, 10, among=[*harness.ids[among], "unknown"])
    hit_count = min(count, 10)
    assert set(ids[:, :hit_count].ravel()) <= set(harness.ids[among])
    assert (
        np.isfinite(similarities[:, :hit_count]).all()
        and np.isnan(similarities[:, hit_count:]).all()
    )
    assert not count or harness.measure_recall(ids[:, :hit_count], queries, among) >= 0.95


@pytest.mark.parametrize("container_type", [list, pa.array])
def test_vectors_are_found_by_id(harness, container_type):
    ids = [*harness.ids[::-1], "f3-450", "f1-1" + "0" * 300, "", "é", "f0-0"]
    vectors = harness.index.vectors(container_type(ids))
    np.testing.assert_allclose(vectors[:-5], harness.vectors[::-1], atol=3e-4)
    assert np.isnan(vectors[-5:-1]).all()  # the first of them is tombstoned
    np.testing.assert_array_equal(vectors[-1], vectors[-6])


def test_ids_must_be_text_bytes_or_integers(harness):
    for ids in (b"f0-7", np.array([b"f0-7"]), pa.array([b"f0-7", None]), ["f0-7", None, 2**60]):
        assert harness.index.search(harness.vectors[0], 2, among=ids)[1].tolist() == [
            ["f0-7", None]
        ]
    row_count = len(harness.ids)
    for ids in (
        [1e17],
        pa.array(np.ones(row_count)),
        np.ones(row_count, bool),
        harness.ids[None, :3],
    ):
        with pytest.raises(InputError, match="an id must be text or an integer"):
            harness.index.search(harness.vectors[0], among=ids)


def test_gpu_search_with_mock_gpu(harness, make_vectors, monkeypatch):
    """Search the index that would be copied to a GPU on the CPU instead."""
    clones = []
    monkeypatch.setattr(search, "MIN_GPU_QUERIES", 100)
    monkeypatch.setattr(faiss, "get_num_gpus", lambda: 1)
    monkeypatch.setattr(faiss, "StandardGpuResources", object, raising=False)

    def clone_index(resources, device, index):
        clones.append(faiss.clone_index(index))
        return clones[-1]

    monkeypatch.setattr(faiss, "index_cpu_to_gpu", clone_index, raising=False)
    index, queries = harness.open_index(), make_vectors(100, 95)
    _, ids = index.search(queries, among=harness.ids[:999])
    assert not clones and set(ids.ravel()) <= set(harness.ids[:999])
    assert harness.measure_recall(index.search(queries)[1], queries) >= 0.95
    assert [index.ntotal for index in clones] == [len(harness.ids)]

    def raise_out_of_memory(*args):
        raise RuntimeError("out of memory")

    monkeypatch.setattr(faiss, "index_cpu_to_gpu", raise_out_of_memory)
    with pytest.warns(UserWarning, match="out of memory"):
        _, ids = harness.open_index().search(queries)
    assert harness.measure_recall(ids, queries) >= 0.94


@pytest.mark.parametrize(
    ("vectors", "options", "message"),
    [
        (np.ones(5), {}, "96 dimensions"),
        ([[1] * 96, [1]], {}, "96 numbers"),
        ([[1] * 96, [np.nan] * 96], {}, "vector 1 is zero or not finite"),
        (np.zeros(96), {}, "vector 0 is zero"),
        (np.ones(96), {"k": 0}, "k is 0"),
        (np.ones(96), {"k": 2.5}, "k is 2.5"),
        (np.ones(96), {"k": 10**12}, "k is"),
        (np.ones(96), {"effort": 0}, "effort is 0"),
    ],
)
def test_invalid_search_arguments_are_rejected(harness, vectors, options, message):
    with pytest.raises(InputError, match=message):
        harness.index.search(vectors, **options)


def test_extreme_query_norms_and_empty_batch(harness):
    for scale in (1e-30, 1e30, 1e200):
        assert harness.index.search(harness.vectors[7].astype(float) * scale, 1)[1] == "f0-7"
    assert harness.index.search(np.empty((0, 96)))[1].shape == (0, 10)
