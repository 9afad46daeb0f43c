"""The embeddings of a run's galaxies, and the searches for similar galaxies and for outliers."""

from collections.abc import Sequence
from numbers import Integral
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import ArrayLike

from splusdist.core.errors import InputError
from splusdist.query.arguments import Ids, normalise_ids
from splusdist.stores.catalogue.locators import (
    LOCATOR_SQL,
    encode_locators,
    locators_to_row_numbers,
)
from splusdist.stores.index.vectors import convert_to_list_array, prepare_queries
from splusdist.tables.column_search import resolve_columns

if TYPE_CHECKING:
    from splusdist.query.database import Database
    from splusdist.query.run import Run

DEFAULT_COLUMNS = ("field", "ra", "dec", "mag_r", "flags", "morph_class")
SEARCH_EFFORT = 8  # a single query is cheap, and a mean of examples may be far from any galaxy
MIN_QUERY_NORM = 1e-4
# A position selects a galaxy if it is within the galaxy's radius, clipped to this range.
MIN_POSITION_RADIUS_ARCSEC, MAX_POSITION_RADIUS_ARCSEC = 3, 120
LOCATOR_BATCH_SIZE = 2**14  # so that the temporary arrays fit in the CPU cache


class SimilarityQuery(NamedTuple):
    vector: np.ndarray  # (1, dimension), of unit length
    example_addresses: np.ndarray  # of the examples that are in the index


def read_embeddings(run: "Run", ids: Ids) -> pa.Table:
    """Implement `Run.embeddings`."""
    output_directory, index = run.published.output_directory, run.index
    if not len(index):
        raise InputError(f"no galaxy of {output_directory.get_url()} has an embedding")
    if ids is None:
        paths = [
            output_directory.get_path(partition.embeddings_path)
            for partition in run.manifest.partitions
            if partition.vector_count
        ]
        return pq.read_table(paths, filesystem=output_directory.fs, partitioning=None)
    contents = index.contents
    addresses = contents.find_addresses(pa.array(dict.fromkeys(run.resolve(ids)), pa.string()))
    addresses = addresses[addresses >= 0]
    vectors = convert_to_list_array(contents.read_vectors(addresses).astype(np.float16))
    return pa.table({"id": pa.array(contents.get_ids(addresses), "string"), "embedding": vectors})


def build_query(
    run: "Run",
    like: Ids,
    unlike: Ids,
    position: tuple[float, float] | None,
    vectors: ArrayLike | None,
) -> SimilarityQuery:
    """Combine examples into one query: 2 × mean(positive) - mean(negative) (Rocchio).

    The positive examples are the ids `like`, the galaxy at `position` (RA and Dec in degrees) and
    `vectors`. Without negative examples, the ids `unlike`, the query is mean(positive).
    """
    index, contents = run.index, run.index.contents
    positives, negatives = _find_example_addresses(run, like), _find_example_addresses(run, unlike)
    if position is not None:
        galaxy_id = _find_galaxy_at(run, *position)
        positives = np.union1d(positives, _find_example_addresses(run, galaxy_id))
    if len(conflicts := np.intersect1d(positives, negatives)):
        raise InputError(
            f"{contents.get_ids(conflicts)[0]} is both a positive and a negative example"
        )
    positive_vectors = contents.read_vectors(positives)
    if vectors is not None:
        user_vectors = prepare_queries(vectors, index.dimension, index.directory.get_url())
        positive_vectors = np.vstack([positive_vectors, user_vectors])
    if not len(positive_vectors):
        raise InputError("a search needs an example: an id, a position or an image")
    vector = positive_vectors.mean(0)
    if len(negatives):
        vector += vector - contents.read_vectors(negatives).mean(0)
    if (norm := np.linalg.norm(vector)) < MIN_QUERY_NORM:
        raise InputError("the examples cancel each other: their combined vector is zero")
    return SimilarityQuery(vector[None] / norm, np.union1d(positives, negatives))


def find_similar(
    run: "Run",
    query: SimilarityQuery,
    k: int,
    where: str | None,
    among: Ids,
    columns: Sequence[str] | None,
) -> pa.Table:
    """Implement `Run.similar` for a query from `build_query`."""
    if not isinstance(where, str | None):
        raise InputError('`where` is a condition in SQL, such as "mag_r < 17"; `among` takes ids')
    contents = run.index.contents
    allowed_mask = _build_address_mask(run, where) if where and where.strip() else None
    if among is not None:
        among_mask = contents.build_mask_from_ids(pa.array(run.resolve(among), pa.string()))
        allowed_mask = among_mask if allowed_mask is None else allowed_mask & among_mask
    similarities, addresses = _search_index(run, query, k, allowed_mask)
    ids = pa.array(contents.get_ids(addresses), pa.string())
    results = pa.table({"id": ids, "similarity": similarities})
    return _append_catalogue_columns(run, results, _find_locators(run, addresses), columns)


def find_similar_row_numbers(
    run: "Run", query: SimilarityQuery, k: int, where: str | np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the row numbers and similarities of the `k` galaxies most similar to `query`.

    `where` is an SQL condition or a mask of the rows of `Run.catalogue()`.
    """
    allowed_mask = None if where is None else _build_address_mask(run, where)
    similarities, addresses = _search_index(run, query, k, allowed_mask)
    locators = _find_locators(run, addresses)
    return locators_to_row_numbers(locators, run.manifest.partition_starts), similarities


def find_outliers(
    run: "Run", database: "Database", k: int, where: str | None, columns: Sequence[str] | None
) -> pa.Table:
    """Implement `Run.strangest`."""
    _validate_result_count(k)
    expressions = ["id", "novelty", f"{LOCATOR_SQL} AS locator"]
    suffix = f"ORDER BY novelty DESC, id LIMIT {k}"
    results = database.select_rows(expressions, where, suffix=suffix).drop_null()
    locators = results["locator"].to_numpy()
    return _append_catalogue_columns(run, results.drop_columns("locator"), locators, columns)


def _validate_result_count(k: int) -> None:
    if not (isinstance(k, Integral) and k >= 1):
        raise InputError(f"k is {k}, but must be an integer of at least 1")


def _search_index(
    run: "Run", query: SimilarityQuery, k: int, allowed_mask: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return up to `k` similarities and addresses, excluding the examples."""
    _validate_result_count(k)
    hit_count = min(k + len(query.example_addresses), max(len(run.index), 1))
    (similarities,), (addresses,) = run.index.find_nearest(
        query.vector, hit_count, allowed_mask, SEARCH_EFFORT
    )
    ranks = np.flatnonzero((addresses >= 0) & ~np.isin(addresses, query.example_addresses))[:k]
    return similarities[ranks], addresses[ranks]


def _append_catalogue_columns(
    run: "Run", results: pa.Table, locators: np.ndarray, columns: Sequence[str] | None
) -> pa.Table:
    if columns is None:
        columns = [name for name in DEFAULT_COLUMNS if run.schema.get_field_index(name) >= 0]
    names = (
        resolve_columns(columns, results.column_names + run.schema.names) if len(columns) else []
    )
    new_names = [name for name in names if name not in results.column_names]
    if not new_names:
        return results
    rows = run.take_rows(locators, new_names)
    return pa.table(results.columns + rows.columns, pa.schema([*results.schema, *rows.schema]))


def _find_example_addresses(run: "Run", ids: Ids) -> np.ndarray:
    """Return the distinct addresses of `ids`. Raise if one is unknown or has no embedding."""
    id_list = [] if ids is None else normalise_ids(ids)
    contents = run.index.contents
    addresses = contents.find_addresses(id_list)
    for index in np.flatnonzero(addresses < 0):  # an alias, unknown, or without an embedding
        (addresses[index],) = contents.find_addresses(run.rows([id_list[index]], ["id"])["id"])
        if addresses[index] < 0:
            raise InputError(
                f"{id_list[index]} has no embedding: it was not measured, or its stamp is missing "
                "pixels, a band or a zero point that the model needs"
            )
    return np.unique(addresses)


def _find_galaxy_at(run: "Run", ra: float, dec: float) -> str:
    """Return the id of the nearest galaxy whose radius includes the position."""
    candidates = run.cone(ra, dec, MAX_POSITION_RADIUS_ARCSEC, ["id", "radius"]).to_pylist()
    for galaxy in candidates:
        if galaxy["separation"] <= max(galaxy["radius"] or 0, MIN_POSITION_RADIUS_ARCSEC):
            return galaxy["id"]
    message = f"{run.published.output_directory.get_url()} has no galaxy at RA {ra}, Dec {dec}"
    if candidates:
        nearest = candidates[0]
        message += f"; the nearest is {nearest['id']}, {nearest['separation']:.0f} arcsec away"
    raise InputError(message)


def _build_address_mask(run: "Run", where: str | np.ndarray) -> np.ndarray:
    """Convert an SQL condition, or a mask of the catalogue's rows, to a mask of addresses."""
    partition_starts = run.manifest.partition_starts
    if isinstance(where, str):
        locators = run.find_row_locators(where)
        row_mask = np.zeros(partition_starts[-1], bool)
        for start in range(0, len(locators), LOCATOR_BATCH_SIZE):
            batch = locators[start : start + LOCATOR_BATCH_SIZE]
            row_mask[locators_to_row_numbers(batch, partition_starts)] = True
    else:
        row_mask = where
    source_names = [partition.cell.name for partition in run.manifest.partitions]
    source_masks = dict(zip(source_names, np.split(row_mask, partition_starts[1:-1]), strict=True))
    return run.index.contents.build_mask_from_sources(source_masks)


def _find_locators(run: "Run", addresses: np.ndarray) -> np.ndarray:
    """Return the row locator of each address. Each source of a run's index is one partition."""
    partition_indices = {
        partition.cell.name: index for index, partition in enumerate(run.manifest.partitions)
    }
    source_rows = list(run.index.contents.find_source_rows(addresses))
    return encode_locators(
        [partition_indices[source] for source, _ in source_rows], [row for _, row in source_rows]
    )
