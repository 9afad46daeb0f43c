import logging

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import splusdist
from splusdist.storage.directory import Directory
from splusdist.storage.lock import acquire_write_lock

pytestmark = pytest.mark.usefixtures("small_limits")


def write_embeddings(path, ids, vectors, arrow_type=None, encoder=None):
    table = pa.table({"id": ids, "embedding": pa.array([*vectors], arrow_type)})
    metadata = {"splusdist_encoder": encoder} if encoder else None
    pq.write_table(table.replace_schema_metadata(metadata), path)
    return path


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_files_of_any_column_type_are_added_and_replaced(command, make_vectors, tmp_path):
    vectors, output_directory = make_vectors(2400, 0), tmp_path / "index"
    (directory := tmp_path / "in [1]").mkdir()
    write_embeddings(
        directory / "a.parquet", np.arange(800) + 2**60, 7 * vectors[:800].astype(float)
    )
    write_embeddings(
        directory / "empty.parquet", pa.array([], "string"), [], pa.list_(pa.float32())
    )
    assert (
        "800 vectors of 96 dimensions (exact)"
        in command("index", directory, "-o", output_directory).out
    )
    (directory / "a.parquet").unlink()

    text_ids = [f"Sérsic, {number}" for number in range(1600)]
    float16_vectors = vectors[800:].astype(np.float16)
    write_embeddings(
        directory / "b.pq",
        pa.array(text_ids).dictionary_encode(),
        float16_vectors,
        pa.list_(pa.float16(), 96),
    )
    assert (
        "2,400 vectors of 96 dimensions (recall@10 0.9"
        in command("index", directory, "-o", output_directory).out
    )
    ids = splusdist.open_index(output_directory).search(vectors[[799, 800]], 1)[1]
    assert ids.tolist() == [[str(2**60 + 799)], text_ids[:1]]

    assert splusdist.open_index(output_directory).vectors(2**60 + 1) @ vectors[1] > 0.999

    expected_files = read_files(output_directory)
    assert command("index", directory / "b.pq", "-o", output_directory).status == 0
    assert read_files(output_directory) == expected_files

    previous_index = splusdist.open_index(output_directory)
    write_embeddings(
        directory / "b.pq", text_ids[:300], vectors[-300:], pa.large_list(pa.float32())
    )
    assert "b.pq has changed" in command("index", directory, "-o", output_directory).err
    index = splusdist.open_index(output_directory)
    assert len(index) == 1100 and index.search(vectors[-300], 1)[1] == text_ids[0]
    assert previous_index.search(vectors[800], 1)[1] == text_ids[0]


def test_replaced_file_triggers_retuning(command, make_vectors, tmp_path):
    for number, row_count in enumerate((2000, 100)):
        write_embeddings(
            tmp_path / f"{number}.parquet",
            np.arange(row_count) + 2000 * number,
            make_vectors(row_count, number),
        )
    command("index", tmp_path, "-o", tmp_path / "index")
    write_embeddings(tmp_path / "1.parquet", np.arange(2000, 2100), make_vectors(100, 2))
    assert "has changed" in command("index", tmp_path, "-o", tmp_path / "index").err
    assert splusdist.open_index(tmp_path / "index").metadata.tuning.rows_written == 0


VALID = [1.0, 2.0, 3.0]


@pytest.mark.parametrize(
    ("ids", "vectors", "message"),
    [
        (["x", "y"], [VALID, [1, np.nan, 1]], "the embedding of 'y' is zero or not finite"),
        (["x", "y"], [VALID, [1, None, 1]], "the embedding of 'y' is zero or not finite"),
        (["x", "y"], [VALID, [0, 0, 0]], "the embedding of 'y' is zero"),
        (["x", "y"], [VALID, None], "the embedding of 'y' has 0 dimensions"),
        (["x", "y"], [VALID, [1, 2]], "the embedding of 'y' has 2 dimensions, not 3"),
        (["x"], [[1, 2]], "has the dimension 2"),
        (["x", "x"], [VALID, VALID], "'x' is repeated in"),
        (["g7"], [VALID], "'g7' is in both"),
        (["g7", *map(str, range(20))], [VALID] * 21, "'g7' is in both"),
        (["x", None], [VALID, VALID], "row 2 has no id"),
        (["x" * 300], [VALID], "an id of over 256 bytes"),
        ([1.5], [VALID], "id is double"),
        (["x"], ["1, 2, 3"], "must be a list of numbers"),
    ],
)
def test_invalid_embeddings_are_reported_and_leave_index_unchanged(
    command, tmp_path, ids, vectors, message
):
    output_directory = tmp_path / "index"
    valid_path = write_embeddings(
        tmp_path / "valid.parquet", [f"g{number}" for number in range(9)], [VALID] * 9
    )
    command("index", valid_path, "-o", output_directory)
    expected_files = read_files(output_directory)
    result = command(
        "index", write_embeddings(tmp_path / "bad.parquet", ids, vectors), "-o", output_directory
    )
    assert result.status == 2 and message in result.err and "bad.parquet" in result.err
    assert read_files(output_directory) == expected_files


def test_other_encoder_is_rejected(command, tmp_path):
    output_directory = tmp_path / "index"
    command(
        "index",
        write_embeddings(tmp_path / "a.parquet", ["a"], [VALID], encoder="dino"),
        "-o",
        output_directory,
    )
    labelled_path = write_embeddings(tmp_path / "b.parquet", ["b"], [VALID], encoder="simclr")
    assert (
        "b.parquet has the encoder simclr, but"
        in command("index", labelled_path, "-o", output_directory).err
    )
    unlabelled_path = write_embeddings(tmp_path / "c.parquet", ["c"], [VALID])
    assert (
        "has dino"
        in command("index", unlabelled_path, "-o", output_directory, "--encoder", "simclr").err
    )
    assert len(splusdist.open_index(output_directory, encoder="dino")) == 1
    with pytest.raises(splusdist.InputError, match="of dino, not of simclr"):
        splusdist.open_index(output_directory, encoder="simclr")


def test_foreign_or_locked_output_directory_is_rejected(command, tmp_path, finished_run):
    valid_path = write_embeddings(tmp_path / "a.parquet", ["a"], [VALID])
    for name in ("writer", "files"):
        (tmp_path / "book" / name).mkdir(parents=True)
    for output_directory in (
        tmp_path,
        tmp_path / "book",
        valid_path,
        finished_run,
        finished_run / "index",
    ):
        assert "choose a" in command("index", valid_path, "-o", output_directory).err
    (tmp_path / "truncated.parquet").write_bytes(valid_path.read_bytes()[:-20])
    assert "truncated.parquet" in command("index", tmp_path, "-o", tmp_path / "new").err
    assert not (tmp_path / "new").exists()
    with acquire_write_lock(Directory(str(tmp_path / "busy" / "writer"))):
        assert command("index", valid_path, "-o", tmp_path / "busy").status == 2


def test_index_of_run_embeddings_equals_run_index(command, tmp_path, finished_run):
    assert command("index", finished_run / "embeddings", "-o", tmp_path / "index").status == 0
    queries = splusdist.open_run(finished_run).embeddings()["embedding"]
    actual, expected = (splusdist.open_index(root / "index") for root in (tmp_path, finished_run))
    np.testing.assert_array_equal(actual.search(queries, 3)[1], expected.search(queries, 3)[1])
    assert len(splusdist.open_index(tmp_path / "index", expected.encoder["name"])) == len(expected)


def test_index_on_s3_with_workers_and_local_cache(
    command, make_vectors, tmp_path, bucket, monkeypatch
):
    from distributed import LocalCluster

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    vectors, remote = make_vectors(2000, 0), Directory(bucket)
    local_path = write_embeddings(tmp_path / "a.parquet", np.arange(2000), vectors)
    remote.write("in/a.parquet", local_path.read_bytes())
    options = {
        "processes": False,
        "dashboard_address": "127.0.0.1:0",
        "silence_logs": logging.CRITICAL,
    }
    with LocalCluster(n_workers=2, protocol="tcp://", host="127.0.0.1", **options) as cluster:
        arguments = "index", f"{bucket}/in", "-o", f"{bucket}/index"
        assert command(*arguments, "--scheduler", cluster.scheduler_address).status == 0

    def list_cached_files():
        return {path.name: path.stat().st_mtime_ns for path in tmp_path.glob("cache/*/*/*/*")}

    assert splusdist.open_index(f"{bucket}/index").search(vectors[9], 1)[1] == "9"
    initial_files = list_cached_files()
    assert splusdist.open_index(f"{bucket}/index").search(vectors[8], 1)[1] == "8"
    assert initial_files and list_cached_files() == initial_files

    for count in (5, 6):
        remote.write(
            "in/a.parquet",
            write_embeddings(local_path, np.arange(count), vectors[:count]).read_bytes(),
        )
        assert command(*arguments).status == 0
        assert splusdist.open_index(f"{bucket}/index").search(vectors[4], 1)[1] == "4"
    assert not list_cached_files().keys() & initial_files.keys()
