"""The index against a tuned FAISS IVF-Flat: `python -m benchmarks.stores.search DATA`.

The first call writes runs of 1 and 5 million galaxies to DATA: 14 GB, in about 12 core-minutes.
The baseline needs 11 GB of memory. Leave OMP_NUM_THREADS unset, so that both use all cores.
"""

import argparse
import itertools
import json
import multiprocessing
import resource
import subprocess
import sys
import time
from pathlib import Path

import faiss
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import splusdist
from benchmarks.query.synthetic import ROWS_PER_FIELD, write_run
from benchmarks.scoring import print_score
from benchmarks.stores import ivf_flat
from benchmarks.stores.embeddings import DIMENSION, SyntheticEmbeddings
from splusdist.storage.directory import Directory
from splusdist.stores.index import building
from splusdist.stores.index.metadata import (
    EmbeddingSource,
    IndexMetadata,
    read_index_metadata,
    write_index_metadata,
)
from splusdist.stores.index.vectors import convert_to_list_array
from splusdist.stores.run.manifest import ModelRecord, commit_manifest

BASELINE_CELL_COUNTS = {1_000_000: (4096, 8192), 5_000_000: (8192, 16384)}
RECALL_QUERY_COUNT = 1000
TIMED_QUERY_COUNT = 10_000
BATCH_SIZE = 500
FILTERS = ("morph_class = 'spiral'", "mag_r < 15.4", "mag_r < 14.3", "mag_r < 11.2")
ENCODER = {"name": "imitation", "key": "0"}


def sample_queries():
    return SyntheticEmbeddings().sample_vectors(TIMED_QUERY_COUNT, seed=2**21)


def list_sources(directory):
    files = sorted((directory / "embeddings").iterdir())
    return [
        EmbeddingSource(path.stem, "0", str(path), pq.read_metadata(path).num_rows)
        for path in files
    ]


def write_embeddings(path, ids, vectors):
    table = pa.table({"id": ids, "embedding": convert_to_list_array(vectors.astype(np.float16))})
    pq.write_table(table, path, compression="none", use_dictionary=False, write_statistics=False)


def make_embeddings(directory):
    """Write one file per partition of the catalogue, and the true neighbours of the queries."""
    run, generator = splusdist.open_run(directory / "run"), SyntheticEmbeddings()
    queries = sample_queries()[:RECALL_QUERY_COUNT]
    nearest = faiss.ResultHeap(RECALL_QUERY_COUNT, 10)
    ids = []
    (directory / "embeddings").mkdir(exist_ok=True)
    for number, partition in enumerate(run.manifest.partitions):
        vectors = generator.sample_vectors(partition.row_count, number)
        partition_ids = run.read_partition(number, ["id"])["id"]
        write_embeddings(
            directory / "embeddings" / f"{partition.cell.name}.parquet", partition_ids, vectors
        )
        squared_distances, rows = faiss.knn(queries, vectors, 10)
        nearest.add_result(squared_distances, rows + len(ids))
        ids += partition_ids.to_pylist()
    nearest.finalize()
    np.save(directory / "truth.npy", np.array([[ids[row] for row in rows] for rows in nearest.I]))


def make_index(directory):
    """Build the index in one process, whose peak memory is then that of the largest task."""
    index_directory, start = Directory(str(directory / "index")), time.process_time()
    empty = IndexMetadata(dimension=DIMENSION, encoder=ENCODER)
    write_index_metadata(
        index_directory,
        building.update_index_files(
            index_directory, empty, list_sources(directory), itertools.starmap
        ),
    )
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000
    (directory / "build.json").write_text(json.dumps([time.process_time() - start, peak]))


def attach_index(directory):
    """Publish the index as the run's."""
    (directory / "run" / "index").symlink_to("../index")
    previous = splusdist.open_run(directory / "run").manifest
    changes = {
        "version": previous.version + 1,
        "encoder": ModelRecord(**ENCODER, classes=[], dimension=DIMENSION),
        "index": read_index_metadata(Directory(str(directory / "index"))),
    }
    commit_manifest(Directory(str(directory / "run")), previous.model_copy(update=changes))


def iterate_blocks(index):
    """Yield the vectors in the order of their addresses."""
    index.contents.set_read_ahead(True)
    for shard in index.contents.shards:
        for start in range(0, len(shard.vectors), 2**14):
            yield shard.vectors[start : start + 2**14].astype(np.float32)
        shard.release_pages()


def call_in_subprocess(function, *args):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, args)


def make_run(directory, row_count):
    """Create `directory`/run with an index, unless it exists."""
    if not (directory / "run").exists():
        call_in_subprocess(write_run, directory / "run", row_count)
    if not (directory / "truth.npy").exists():
        call_in_subprocess(make_embeddings, directory)
    if not (directory / "build.json").exists():
        call_in_subprocess(make_index, directory)
    if not (directory / "run" / "index").exists():
        attach_index(directory)


def prepare_data(directory, row_count):
    make_run(directory, row_count)
    for cell_count in BASELINE_CELL_COUNTS[row_count]:
        if not (path := directory / f"cells-{cell_count}.npy").exists():
            centres = ivf_flat.train_centres(directory.parent, cell_count)
            np.save(
                path,
                ivf_flat.assign_cells(
                    centres, iterate_blocks(splusdist.open_index(directory / "index"))
                ),
            )


def compute_recall(actual, truth):
    return (actual[:, None] == truth[..., None]).any(2).mean()


def time_call(function, *args, **options):
    start = time.perf_counter()
    function(*args, **options)
    return time.perf_counter() - start


def measure_rate(search, queries):
    """Return the queries per second in batches, from the fastest of three passes."""
    batches = np.split(queries, len(queries) // BATCH_SIZE)
    return len(queries) / min(
        sum(time_call(search, batch, 10) for batch in batches) for _ in range(3)
    )


def measure_baseline_rate(directory, index, cell_count, truth, queries):
    centres = ivf_flat.train_centres(directory.parent, cell_count)
    row_cells = np.load(directory / f"cells-{cell_count}.npy")
    # A true neighbour is returned if and only if its cell is visited.
    visited = faiss.knn(queries[:RECALL_QUERY_COUNT], centres, 200)[1]
    recall_curve = (row_cells[truth][..., None] == visited[:, None]).mean((0, 1)).cumsum()
    baseline = ivf_flat.build_index(centres, row_cells, iterate_blocks(index))
    baseline.nprobe = int((recall_curve >= 0.95).argmax()) + 1
    recall = compute_recall(baseline.search(queries[:RECALL_QUERY_COUNT], 10)[1], truth)
    rate = measure_rate(baseline.search, queries[:4000])
    print_score(
        f"IVF{cell_count},Flat, nprobe {baseline.nprobe} (recall {recall:.3f}), per second",
        rate,
        format_spec=".0f",
    )
    return rate


def measure_resident_megabytes(directory):
    """Return the memory that searching adds to a process, excluding mapped files."""

    def read_anonymous_megabytes():
        return int(Path("/proc/self/status").read_text().split("RssAnon:")[1].split()[0]) / 1000

    queries, before = sample_queries(), read_anonymous_megabytes()
    index = splusdist.open_index(directory / "index")
    for batch in np.split(queries, TIMED_QUERY_COUNT // BATCH_SIZE):
        index.search(batch)
    return read_anonymous_megabytes() - before


def time_field_update(directory):
    """Return the seconds needed to add a field as a run does, by replacing its partition."""
    index_directory, sources = Directory(str(directory / "index")), list_sources(directory)
    before = read_index_metadata(index_directory)
    replaced = max(sources, key=lambda source: source.row_count)
    ids = [
        *pq.read_table(replaced.url, columns=["id"])["id"].to_pylist(),
        *map(str, range(ROWS_PER_FIELD)),
    ]
    write_embeddings(
        url := str(directory / "field.parquet"),
        ids,
        SyntheticEmbeddings().sample_vectors(len(ids), 2**22),
    )
    sources[sources.index(replaced)] = EmbeddingSource(replaced.name, "1", url, len(ids))
    start = time.perf_counter()
    after = building.update_index_files(index_directory, before, sources, itertools.starmap)
    seconds = time.perf_counter() - start
    for name in after.files.keys() - before.files.keys():
        index_directory.remove(name)
    return seconds


def compare_with_baseline(directory, row_count):
    print(
        f"{row_count:,} vectors of {DIMENSION} dimensions, {faiss.omp_get_max_threads()} thread(s)"
    )
    run = splusdist.open_run(directory / "run")
    queries = sample_queries()
    truth = np.load(directory / "truth.npy")
    index = run.index
    for _ in iterate_blocks(index):  # fill the page cache
        pass
    print_score(
        "recall@10", compute_recall(index.search(queries[:RECALL_QUERY_COUNT])[1], truth), 0.95
    )
    print_score("recall@10, as the index measured it", index.recall)
    rate = measure_rate(index.search, queries)
    print_score(f"queries per second, in batches of {BATCH_SIZE}", rate, format_spec=".0f")
    single_batch_rate = TIMED_QUERY_COUNT / min(time_call(index.search, queries) for _ in range(3))
    print_score(
        f"queries per second, in one batch of {TIMED_QUERY_COUNT:,}",
        single_batch_rate,
        format_spec=".0f",
    )
    latency_ms = 1000 * np.median([time_call(index.search, query) for query in queries[:200]])
    print_score("one warm query, ms", latency_ms, high=10, format_spec=".2f")
    ids = truth[:21, 0].tolist()
    for where in (None, *FILTERS):
        warm_up_ids = [] if where else truth[-40:, 0].tolist()  # reads every partition's columns
        times = [time_call(run.similar, id, 10, where) for id in warm_up_ids + ids][-20:]
        selectivity = f"{run.count(where) / row_count:.2%} pass" if where else "no filter"
        limit = 100 if where else 10
        print_score(
            f"run.similar, warm, {selectivity}, ms",
            1000 * np.median(times),
            high=limit,
            format_spec=".1f",
        )
    command = [sys.executable, "-m", "splusdist", "similar", directory / "run", "--id"]
    for title, options in (("", []), (" --where", ["--where", FILTERS[0]])):
        calls = [[*command, id, *options] for id in ids[:3]]
        times = [time_call(subprocess.run, call, check=True, capture_output=True) for call in calls]
        print_score(
            f"`similar{title}` from a cold start, s", np.median(times), high=2, format_spec=".2f"
        )
    print_score("adding a field, s", time_field_update(directory), format_spec=".1f")
    seconds, peak = json.loads((directory / "build.json").read_text())
    print_score("building, core-seconds", seconds, format_spec=".0f")
    print_score("building, peak MB", peak, format_spec=".0f")
    flat_megabytes = row_count * (4 * DIMENSION + 8) / 1e6
    print_score(
        "resident MB",
        call_in_subprocess(measure_resident_megabytes, directory),
        high=flat_megabytes / 8,
        format_spec=".0f",
    )
    true_addresses = index.contents.find_addresses(truth.ravel()).reshape(truth.shape)
    baseline_rate = max(
        measure_baseline_rate(directory, index, cell_count, true_addresses, queries)
        for cell_count in BASELINE_CELL_COUNTS[row_count]
    )
    print_score("times the best IVF-Flat's rate", rate / baseline_rate, 8, format_spec=".1f")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument(
        "--rows", type=int, nargs="+", choices=BASELINE_CELL_COUNTS, default=BASELINE_CELL_COUNTS
    )
    args = parser.parse_args()
    for row_count in args.rows:
        prepare_data(args.data.resolve() / str(row_count), row_count)
        compare_with_baseline(args.data.resolve() / str(row_count), row_count)
