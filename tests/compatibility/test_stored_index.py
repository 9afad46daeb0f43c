"""A trained index with tombstoned rows, written by a release, can be searched and extended."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import splusdist
from tests.compatibility.helpers import read_json, run_command, summarise_array


@pytest.fixture
def index_path(extract_fixture):
    return extract_fixture("index") / "index"


@pytest.fixture
def expected(index_path):
    return read_json(index_path.with_name("expected.json"))


def assert_stored_rows_searchable(index, expected):
    """Check that each live row is its own nearest neighbour, and that no tombstoned row is."""
    similarities, result_ids = index.search(expected["queries"], k=5, effort=8)
    is_live = np.array([not row_id.startswith("deleted") for row_id in expected["query_ids"]])
    assert result_ids[is_live, 0].tolist() == np.array(expected["query_ids"])[is_live].tolist()
    assert not [row_id for row_id in result_ids.flat if row_id.startswith("deleted")]
    assert np.isfinite(index.vectors(expected["query_ids"])).all(1).tolist() == is_live.tolist()
    return similarities


def test_index_returns_same_vectors_and_similarities(index_path, expected):
    index = splusdist.open_index(index_path, encoder=expected["encoder"])
    assert index.recall == expected["recall"]
    filler_ids = [str(row_index) for row_index in range(expected["filler_count"])]
    assert summarise_array(index.vectors(filler_ids)) == expected["filler_vectors"]
    similarities = assert_stored_rows_searchable(index, expected)
    np.testing.assert_allclose(similarities, expected["similarities"], atol=1e-3)


def test_index_rejects_other_encoder(index_path, expected):
    with pytest.raises(splusdist.InputError, match=expected["encoder"]):
        splusdist.open_index(index_path, encoder="other-encoder")


def test_index_can_be_extended(index_path, expected, tmp_path):
    new_vectors = -np.array(expected["queries"][:5], np.float32)
    new_ids = [f"new-{row_index}" for row_index in range(len(new_vectors))]
    source_path = tmp_path / "new.parquet"
    pq.write_table(pa.table({"id": new_ids, "embedding": list(new_vectors)}), source_path)

    run_command("index", source_path, "-o", index_path, "--encoder", expected["encoder"])

    index = splusdist.open_index(index_path, encoder=expected["encoder"])
    assert index.search(new_vectors, k=1, effort=8)[1][:, 0].tolist() == new_ids
    assert_stored_rows_searchable(index, expected)
