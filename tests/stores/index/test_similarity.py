import csv
import io
import itertools
import shutil
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

import splusdist
from benchmarks.query.synthetic import write_run
from splusdist import InputError
from splusdist.pipeline.jobs import neighbours
from splusdist.pipeline.publish.indexing import list_unused_files, update_index
from splusdist.query import similarity
from splusdist.stores.index import ranking
from splusdist.stores.index.metadata import EmbeddingSource
from splusdist.stores.index.vectors import convert_to_list_array, convert_to_matrix
from splusdist.stores.run.manifest import ModelRecord, commit_manifest
from splusdist.stores.run.neighbours import list_neighbour_files

ROW_COUNT = 4000
OUTLIER_ROW = 1234
ENCODER = ModelRecord(name="manifold", key="0", classes=[], dimension=96)


def publish_index(output_directory, vectors, keys):
    """Index the galaxies whose vector is not NaN, in reverse order, and publish a version."""
    run = splusdist.open_run(output_directory)
    sources, starts = [], run.manifest.partition_starts
    for number, partition in enumerate(run.manifest.partitions):
        partition_vectors = vectors[starts[number] : starts[number + 1]]
        rows = np.flatnonzero(~np.isnan(partition_vectors[:, 0]))[::-1]
        table = (
            run.read_partition(number, ["id"])
            .take(rows)
            .append_column("embedding", convert_to_list_array(partition_vectors[rows]))
        )
        pq.write_table(table, url := f"{output_directory}/{number}.parquet")
        catalogue_url = run.published.output_directory.get_url(partition.rows_path)
        sources.append(
            EmbeddingSource(
                partition.cell.name, keys.get(number, "0"), url, len(rows), catalogue_url
            )
        )
    previous, directory = run.manifest, run.published.output_directory
    index = update_index(directory, sources, previous.index, ENCODER, itertools.starmap)
    changes = {"version": previous.version + 1, "encoder": ENCODER, "index": index}
    commit_manifest(directory, previous.model_copy(update=changes))
    return splusdist.open_run(output_directory)


@pytest.fixture(scope="module")
def synthetic(small_limits, tmp_path_factory, make_vectors):
    output_directory = tmp_path_factory.mktemp("synthetic") / "out"
    write_run(output_directory, ROW_COUNT, partition_rows=400)
    vectors = make_vectors(ROW_COUNT, 0)
    vectors[5::10] = np.nan
    vectors[OUTLIER_ROW] = make_vectors(1, 0, manifold_seed=1)
    vectors[21:24] = vectors[20]
    publish_index(output_directory, vectors[::-1], {})
    publish_index(output_directory, vectors, dict.fromkeys(range(99), "1"))
    run = publish_index(output_directory, vectors, dict.fromkeys(range(99), "1") | {2: "2"})
    table = run.catalogue(["id", "ra", "dec", "mag_r", "morph_class"])
    columns = {name: table[name].to_numpy() for name in table.column_names}
    return SimpleNamespace(output_directory=output_directory, run=run, vectors=vectors, **columns)


def find_exact_neighbours(synthetic, query, allowed_mask, k):
    cosines = np.where(allowed_mask, synthetic.vectors @ query / np.linalg.norm(query), np.nan)
    order = np.argsort(-cosines)[: min(k, np.isfinite(cosines).sum())]
    return synthetic.id[order].tolist(), cosines[order]


@pytest.mark.parametrize("limit", [30, 18.8, 16.5, 14.5, 5])
def test_filter_returns_nearest_matching_galaxies(synthetic, limit):
    results = synthetic.run.similar(synthetic.id[0], 10, f"mag_r < {limit}")
    allowed_mask = (synthetic.mag_r < limit) & (np.arange(ROW_COUNT) != 0)
    ids, cosines = find_exact_neighbours(synthetic, synthetic.vectors[0], allowed_mask, 10)
    assert results["id"].to_pylist() == ids
    np.testing.assert_allclose(results["similarity"], cosines, atol=2e-4)
    assert results["mag_r"] == synthetic.run.rows(ids, ["mag_r"])["mag_r"]
    shuffled = pd.DataFrame({"id": synthetic.id[allowed_mask]}).sample(frac=1, random_state=0)
    among_results = synthetic.run.similar(synthetic.id[0], 10, among=shuffled, columns=[])
    assert among_results == results.select([0, 1])
    assert (
        synthetic.run.similar(synthetic.id[0], 10, f"mag_r < {limit}", among=synthetic.id)
        == results
    )
    query = similarity.build_query(synthetic.run, synthetic.id[0], None, None, None)
    row_numbers, _ = similarity.find_similar_row_numbers(synthetic.run, query, 10, allowed_mask)
    assert synthetic.id[row_numbers].tolist() == ids


def test_positive_and_negative_examples(synthetic, command):
    positives, negatives = [1, 2, 3], [100, 200]
    arguments = [
        "--id",
        *synthetic.id[positives],
        "--unlike",
        *synthetic.id[negatives],
        "--columns",
        "id,ra",
    ]
    rows = list(
        csv.DictReader(io.StringIO(command("similar", synthetic.output_directory, *arguments).out))
    )
    query = 2 * synthetic.vectors[positives].mean(0) - synthetic.vectors[negatives].mean(0)
    allowed_mask = ~np.isin(np.arange(ROW_COUNT), positives + negatives)
    expected_ids, _ = find_exact_neighbours(synthetic, query, allowed_mask, 10)
    assert [row["id"] for row in rows] == expected_ids
    assert list(rows[0]) == ["id", "similarity", "ra"]


def test_position_and_vector_queries_equal_id_query(synthetic):
    by_id = synthetic.run.similar(synthetic.id[7])
    assert synthetic.run.similar(position=(synthetic.ra[7], synthetic.dec[7] + 2 / 3600)) == by_id
    by_vector = synthetic.run.similar(vectors=3 * synthetic.vectors[7], k=11)["id"].to_pylist()
    assert by_vector == [synthetic.id[7], *by_id["id"].to_pylist()]


def test_results_include_duplicate_vectors_but_not_the_example(synthetic):
    assert set(synthetic.run.similar(synthetic.id[22], 3)["id"].to_pylist()) == set(
        synthetic.id[[20, 21, 23]]
    )
    assert len(synthetic.run.similar(synthetic.id[22], 10**5, columns=[])) == 0.9 * ROW_COUNT - 1


def test_embeddings_are_returned_in_requested_order(synthetic):
    results = synthetic.run.embeddings([*synthetic.id[[3000, 5, 2, 3000]], "nobody"])
    assert results["id"].to_pylist() == list(synthetic.id[[3000, 2]])
    np.testing.assert_allclose(
        convert_to_matrix(results["embedding"]), synthetic.vectors[[3000, 2]], atol=3e-4
    )
    assert synthetic.run.embeddings([]).schema == results.schema


def test_invalid_examples_are_rejected(synthetic):
    for options, message in [
        ({"id": "nobody"}, "no galaxy with the id 'nobody'"),
        ({"id": synthetic.id[5]}, f"{synthetic.id[5]} has no embedding"),
        (
            {"id": synthetic.id[1], "unlike": synthetic.id[1]},
            "both a positive and a negative example",
        ),
        ({"unlike": [synthetic.id[1]]}, "needs an example"),
        ({"position": (180, 60)}, "no galaxy at RA 180"),
        ({"vectors": [synthetic.vectors[1], -synthetic.vectors[1]]}, "cancel"),
        ({"vectors": np.ones(5)}, "96 dimensions"),
        (
            {"id": synthetic.id[1], "where": pd.Series(np.ones(ROW_COUNT, bool))},
            "`among` takes ids",
        ),
        ({"id": synthetic.id[1], "k": 0}, "k is 0"),
    ]:
        with pytest.raises(InputError, match=message):
            synthetic.run.similar(**options)


def test_neighbour_table_finds_outlier_and_is_invalidated_by_update(
    synthetic, command, tmp_path, monkeypatch
):
    output_directory = shutil.copytree(synthetic.output_directory, tmp_path / "out", symlinks=True)
    with pytest.raises(InputError, match="splusdist neighbours"):
        splusdist.open_run(output_directory).query("FROM neighbours")
    monkeypatch.setattr(neighbours, "MAX_PART_HITS", 7000)
    monkeypatch.setattr(ranking, "MAX_NUMPY_VALUES", 0)
    assert command("neighbours", output_directory, "-k", 12).status == 0
    assert command("neighbours", output_directory, "-k", 3).status == 0
    run = splusdist.open_run(output_directory)
    table = run.query("FROM neighbours ORDER BY novelty DESC")
    assert (
        pq.read_table(next((output_directory / "neighbours").iterdir())).num_rows
        == len(table)
        == 0.9 * ROW_COUNT
    )
    assert table["id"][0].as_py() == synthetic.id[OUTLIER_ROW]
    assert (
        run.similar(synthetic.id[0], 1, f"novelty > {table['novelty'][1]} + 0.01")["id"][0].as_py()
        == (synthetic.id[OUTLIER_ROW])
    )

    assert run.strangest(5, columns=[]) == table.select(["id", "novelty"])[:5].cast(
        run.strangest(1, columns=[]).schema
    )
    bright = run.strangest(10**6, "mag_r < 17", "mag_r").to_pandas()
    assert set(bright.id) == set(
        synthetic.id[(synthetic.mag_r < 17) & np.isfinite(synthetic.vectors[:, 0])]
    )
    assert bright.mag_r.tolist() == run.rows(bright, "mag_r")[0].to_pylist()

    rows = run.find_row_numbers(table["id"].to_pylist())
    cosines = synthetic.vectors[rows] @ synthetic.vectors[rows].T
    np.fill_diagonal(cosines, -1)
    top_similarities = -np.sort(-cosines)[:, :10]
    errors = np.abs(table["novelty"].to_numpy() - (1 - top_similarities.mean(1)))
    assert errors[:20].max() < 2e-4 and np.quantile(errors, 0.9) < 2e-4
    neighbour_rows = run.find_row_numbers(
        table["neighbours"].combine_chunks().flatten().to_pylist()
    )
    assert (neighbour_rows.reshape(-1, 3) != rows[:, None]).all()
    similarities = np.einsum(
        "ijk,ik->ij", synthetic.vectors[neighbour_rows.reshape(-1, 3)], synthetic.vectors[rows]
    )
    np.testing.assert_allclose(table["similarities"].to_pylist(), similarities, atol=2e-4)
    assert (np.abs(similarities - top_similarities[:, :3]) < 2e-4).mean() > 0.97

    (marker,) = output_directory.glob("neighbours/*/_complete.json")
    marker_content = marker.read_text()
    marker.write_text('{"format": 2}')
    with pytest.raises(InputError, match="newer splusdist"):
        run.strangest()

    updated_run = publish_index(
        output_directory, synthetic.vectors, dict.fromkeys(range(99), "1") | {0: "3"}
    )
    assert list_neighbour_files(updated_run.published) == []
    marker.write_text(marker_content)
    table_paths = {str(path.relative_to(output_directory)) for path in marker.parent.iterdir()}
    unused_paths = list_unused_files(
        updated_run.published.output_directory, [updated_run.manifest.index, run.manifest.index]
    )
    index_paths = {f"index/{name}" for name in run.manifest.index.files}
    assert (table_paths | index_paths).isdisjoint(unused_paths)
    assert table_paths <= {
        *list_unused_files(updated_run.published.output_directory, [updated_run.manifest.index])
    }


def test_interrupted_neighbour_table_is_hidden_and_resumed(synthetic, tmp_path):
    run = splusdist.open_run(
        shutil.copytree(synthetic.output_directory, tmp_path / "out", symlinks=True)
    )
    task_counts = []

    def run_first_task(task, arguments):
        task_counts.append(len(arguments))
        yield task(*arguments[0])
        raise KeyboardInterrupt

    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            neighbours.write_neighbours(run.published, run_first_task)
        assert list_neighbour_files(run.published) == []
    assert task_counts[1] == task_counts[0] - 1


def test_fits_stamp_query_returns_its_galaxy(finished_run, command, tmp_path):
    run = splusdist.open_run(finished_run)
    query = "SELECT id FROM galaxies WHERE p_spiral NOT NULL AND flags = 0 ORDER BY mag_r LIMIT 1"
    id = run.query(query)["id"][0].as_py()
    run.save_stamps(tmp_path / "stamps", [id], size=200, bands=["g", "r", "i"])
    result = command("similar", finished_run, "--image", tmp_path / "stamps", "-k", 3)
    assert result.status == 0, result.err
    first_row = next(csv.DictReader(io.StringIO(result.out)))
    assert first_row["id"] == id and float(first_row["similarity"]) > 0.98


def test_image_query_is_rejected_for_other_encoder(synthetic, command, tmp_path):
    (tmp_path / "galaxy.jpg").touch()
    result = command("similar", synthetic.output_directory, "--image", tmp_path / "galaxy.jpg")
    assert result.status == 2 and "encoder manifold" in result.err and "--model" in result.err
