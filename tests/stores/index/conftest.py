import itertools
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from splusdist.storage.directory import Directory
from splusdist.stores.index import building, recall, search, training
from splusdist.stores.index.metadata import EmbeddingSource, IndexMetadata
from splusdist.stores.index.search import Index


@pytest.fixture(scope="module")
def small_limits():
    """Lower the limits, so that a few thousand rows are compressed and span several shards."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(building, "MAX_EXACT_ROWS", 1000)
        patch.setattr(building, "MAX_SHARD_ROWS", 1500)
        patch.setattr(search, "MAX_EXACT_FILTER_ROWS", 50)
        patch.setattr(recall, "QUERY_COUNT", 400)
        patch.setattr(training, "CHUNK_ROWS", 1024)
        yield


@pytest.fixture(scope="session")
def make_vectors():
    """Return a function that samples unit vectors from a curved 8-dimensional manifold."""

    def make_vectors(count, seed, dimension=96, manifold_seed=0):
        weights = np.random.default_rng(manifold_seed).normal(size=(8, dimension))
        latent = np.random.default_rng([seed, 1]).normal(size=(count, 8))
        vectors = np.tanh(latent @ weights / 2) + 0.3
        return (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32)

    return make_vectors


class IndexHarness:
    """An index on disk, with a dictionary of its expected contents."""

    def __init__(self, path, dimension=96):
        self.path = path
        self.directory = Directory(str(path / "index"))
        self.metadata = IndexMetadata(dimension=dimension, encoder={})
        self.sources = {}
        self.expected = {}  # the ids and vectors of each source
        self.task_names = []  # of the last update
        self._keys = itertools.count()

    def set_source(self, name, vectors):
        ids = [f"{name}-{row}" for row in range(len(vectors))]
        key = str(next(self._keys))
        url = str(self.path / f"{key}.parquet")
        column = pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])
        pq.write_table(pa.table({"id": ids, "embedding": column}), url, row_group_size=700)
        self.sources[name] = EmbeddingSource(name, key, url, len(ids))
        self.expected[name] = ids, vectors

    def remove_source(self, name):
        del self.sources[name], self.expected[name]

    def update_index(self):
        def record_tasks(task, arguments):
            self.task_names += [task.__name__] * len(arguments)
            return itertools.starmap(task, arguments)

        self.task_names = []
        self.metadata = building.update_index_files(
            self.directory, self.metadata, list(self.sources.values()), record_tasks
        )
        return self.open_index()

    def open_index(self, **options):
        return Index(self.directory.get_url(), self.metadata, **options)

    @property
    def ids(self):
        return np.array([id for ids, _ in self.expected.values() for id in ids], object)

    @property
    def vectors(self):
        return np.vstack([vectors for _, vectors in self.expected.values()])

    def find_exact_neighbours(self, queries, k, among=slice(None)):
        cosines = queries.astype(float) @ self.vectors[among].T
        order = np.argsort(-cosines)[:, :k]
        return SimpleNamespace(
            ids=self.ids[among][order], similarities=np.take_along_axis(cosines, order, 1)
        )

    def measure_recall(self, result_ids, queries, among=slice(None)):
        expected_ids = self.find_exact_neighbours(queries, result_ids.shape[1], among).ids
        match_counts = [
            len({*actual} & {*expected})
            for actual, expected in zip(result_ids, expected_ids, strict=True)
        ]
        return np.mean(match_counts) / expected_ids.shape[1]


@pytest.fixture(scope="session")
def make_harness(tmp_path_factory):
    return lambda *args: IndexHarness(tmp_path_factory.mktemp("harness"), *args)
