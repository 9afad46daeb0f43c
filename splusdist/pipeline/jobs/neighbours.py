"""The side table of every galaxy's neighbours and novelty, written with a task for each part."""

import itertools
import json
import re
from functools import lru_cache, partial
from typing import NamedTuple

import faiss
import numpy as np
import pyarrow as pa

from splusdist.core.errors import InputError
from splusdist.core.hashing import compute_digest
from splusdist.core.progress import Observer
from splusdist.core.settings import load_settings
from splusdist.storage.directory import Directory
from splusdist.stores.index.metadata import IndexMetadata, Starmap
from splusdist.stores.index.search import Index
from splusdist.stores.index.shards import list_live_rows
from splusdist.stores.run.neighbours import NEIGHBOURS_FORMAT, list_neighbour_files
from splusdist.stores.run.paths import NEIGHBOURS_MARKER, get_neighbours_directory
from splusdist.stores.run.published import Published

NOVELTY_NEIGHBOUR_COUNT, MAX_NEIGHBOUR_COUNT = 10, 1000
MAX_LOCAL_GALAXIES = 100_000  # these are searched in this process before a cluster would start
MAX_PART_HITS, MAX_PART_VALUES = 2**19, 2**24
# An index finds the neighbours of outliers least well, and they are the purpose of this table.
EFFORT, OUTLIER_EFFORT, OUTLIER_FRACTION = 2, 32, 0.01
PART_NAME_PATTERN = r"[0-9a-f]{20}\.parquet"
COLUMN_DESCRIPTIONS = {
    "id": "The galaxy",
    "novelty": (
        f"1 minus the mean cosine similarity to its {NOVELTY_NEIGHBOUR_COUNT} nearest neighbours"
    ),
    "neighbours": "The ids of the nearest galaxies, best first",
    "similarities": "The cosine similarity to each",
}


class IndexReference(NamedTuple):
    """What a worker needs to open one version of an index."""

    url: str
    metadata_json: str
    gpu: bool


def find_neighbours(
    url: str, k: int, workers: int | None, scheduler: str | None, observer: Observer
) -> int:
    """Write the `k` nearest neighbours of each galaxy in the run at `url`; return their number."""
    device = "auto" if hasattr(faiss, "StandardGpuResources") else "cpu"
    settings = load_settings(workers=workers, scheduler=scheduler, device=device)
    published = Published(url)
    if not 1 <= k <= MAX_NEIGHBOUR_COUNT:
        raise InputError(f"k is {k}, but must be from 1 to {MAX_NEIGHBOUR_COUNT}")
    if (galaxy_count := len(published.index)) < 2:
        raise InputError(
            f"{url} has {galaxy_count} galaxies with an embedding: none has a neighbour"
        )
    if scheduler or workers or galaxy_count > MAX_LOCAL_GALAXIES:
        from splusdist.dask_runtime.executor import Executor
        from splusdist.dask_runtime.start import start_workers

        with start_workers(settings, observer) as pool:
            gpu = pool.device != "cpu"
            starmap = partial(Executor(pool).starmap, runs_model=gpu)
            write_neighbours(published, starmap, k, observer, gpu)
    else:
        write_neighbours(published, itertools.starmap, k, observer, gpu=True)
    if not list_neighbour_files(Published(url)):
        raise InputError(f"a run changed {url} meanwhile: repeat this command")
    return galaxy_count


def write_neighbours(
    published: Published,
    starmap: Starmap,
    k: int = 10,
    observer: Observer | None = None,
    gpu: bool = False,
) -> None:
    """Write the missing parts of the table, and then the marker that makes them visible."""
    index, observer = published.index, observer or Observer()
    metadata = index.metadata
    directory = published.output_directory / get_neighbours_directory(metadata.key)
    part_size = min(
        MAX_PART_HITS // max(k, NOVELTY_NEIGHBOUR_COUNT), MAX_PART_VALUES // index.dimension
    )
    parts = {}
    for shard_index, shard in enumerate(metadata.shards):
        for start in range(0, shard.live_row_count, part_size):
            key = compute_digest(NEIGHBOURS_FORMAT, k, shard.model_dump(), start)
            parts[f"{key}.parquet"] = shard_index, slice(start, start + part_size)

    existing_names = set(directory.list_names())
    reference = IndexReference(index.directory.get_url(), metadata.model_dump_json(), gpu)
    arguments = [
        (reference, *part, k, directory, name)
        for name, part in parts.items()
        if name not in existing_names
    ]
    observer.expect("search", len(arguments))
    for _ in starmap(write_part, arguments):
        observer.advance("search", 1)
    marker = {"format": NEIGHBOURS_FORMAT, "k": k, "files": [*parts]}
    directory.write(NEIGHBOURS_MARKER, json.dumps(marker).encode())
    for name in existing_names - parts.keys():
        if re.fullmatch(PART_NAME_PATTERN, name):  # any other name is the user's
            directory.remove(name)


def write_part(
    reference: IndexReference,
    shard_index: int,
    rows: slice,
    k: int,
    directory: Directory,
    name: str,
) -> None:
    """Search for the neighbours of `rows` among the live rows of a shard, and store them."""
    index = _open_index(reference)
    contents = index.contents
    live_rows = list_live_rows(index.metadata.shards[shard_index])
    query_addresses = contents.shard_starts[shard_index] + live_rows[rows]
    queries = contents.read_vectors(query_addresses)
    neighbour_count = min(max(k, NOVELTY_NEIGHBOUR_COUNT), len(index) - 1)

    def search_rows(selection: slice | np.ndarray, effort: float) -> tuple[np.ndarray, np.ndarray]:
        scores, hits = index.find_nearest(queries[selection], neighbour_count + 1, effort=effort)
        # Among identical vectors a galaxy need not be its own first hit, or a hit at all.
        is_query = hits == query_addresses[selection, None]
        order = is_query.argsort(1, kind="stable")[:, :neighbour_count]
        return np.take_along_axis(scores, order, 1), np.take_along_axis(hits, order, 1)

    similarities, addresses = search_rows(slice(None), EFFORT)
    if index.metadata.tuning:
        first_outlier = int((1 - OUTLIER_FRACTION) * len(queries))
        outliers = _compute_novelty(similarities).argsort()[first_outlier:]
        similarities[outliers], addresses[outliers] = search_rows(outliers, OUTLIER_EFFORT)

    columns = [
        contents.get_ids(query_addresses),
        _compute_novelty(similarities),
        _convert_rows_to_lists(contents.get_ids(addresses[:, :k])),
        _convert_rows_to_lists(similarities[:, :k]),
    ]
    table = pa.table(columns, names=list(COLUMN_DESCRIPTIONS))
    fields = [
        field.with_metadata({"unit": "", "description": COLUMN_DESCRIPTIONS[field.name]})
        for field in table.schema
    ]
    directory.write_table(name, table.cast(pa.schema(fields)))
    for shard in contents.shards:
        shard.release_pages()


def _compute_novelty(similarities: np.ndarray) -> np.ndarray:
    return 1 - similarities[:, :NOVELTY_NEIGHBOUR_COUNT].mean(1)


def _convert_rows_to_lists(matrix: np.ndarray) -> pa.Array:
    offsets = np.arange(0, matrix.size + 1, matrix.shape[1])
    return pa.ListArray.from_arrays(offsets, matrix.ravel())


@lru_cache(1)
def _open_index(reference: IndexReference) -> Index:
    metadata = IndexMetadata.model_validate_json(reference.metadata_json)
    return Index(reference.url, metadata, gpu=reference.gpu, low_memory=True)
