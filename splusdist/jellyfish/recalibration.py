"""The step `recalibrate`: a JClass for uncertain galaxies, from their nearest neighbours."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from splusdist.core.errors import InputError
from splusdist.jellyfish.embeddings import read_unit_embeddings
from splusdist.jellyfish.galaxies import JoinedGalaxies, TableSource
from splusdist.jellyfish.plots.canvas import round_jclass
from splusdist.jellyfish.plots.classes import plot_confusion_matrix
from splusdist.jellyfish.plots.galleries import plot_neighbours
from splusdist.jellyfish.result import Result, build_table

_MAX_CONFIDENT_CLASS_COUNT = 2  # distinct classes among a confident galaxy's votes


def recalibrate(run: Any, tables: TableSource | Sequence[TableSource], k: int = 4) -> Result:
    """Predict JClass by Eq. 2: Σ s JClass / Σ s over the nearest galaxies that are not uncertain.

    Parameters
    ----------
    run : path, URL or Run
        Supplies the embeddings, whose cosine similarity is s.
    tables : table or sequence of tables
        With `id, jclass, uncertain`, as from `jclass`.
    k : int
        The number of neighbours.

    Returns
    -------
    Result
        `jclass_recalibrated` is the prediction for an uncertain galaxy, and the voters' JClass for
        the others. `tables["check"]` is a leave-one-out validation on the confident galaxies, and
        `tables["neighbours"]` lists each uncertain galaxy's neighbours.
    """
    galaxies = JoinedGalaxies(tables, run, required_columns=["jclass", "uncertain"])
    assert galaxies.run
    ids = np.array(galaxies.ids, str)
    voted, is_uncertain = galaxies.read_jclasses(), galaxies.read_booleans("uncertain")
    vectors = read_unit_embeddings(galaxies.run, galaxies.ids)
    reference_rows = np.flatnonzero(~is_uncertain & np.isfinite(voted + vectors[:, 0]))
    if not 1 <= k < len(reference_rows):
        raise InputError(
            f"k is {k}, but must be from 1 to one less than the {len(reference_rows)} galaxies "
            "that have a JClass and an embedding and are not uncertain"
        )
    neighbour_rows, similarities = find_nearest_references(vectors, reference_rows, k)
    predicted = compute_weighted_jclass(voted[neighbour_rows], similarities)
    is_confident = ~is_uncertain & ~(galaxies.read_numbers("classes") > _MAX_CONFIDENT_CLASS_COUNT)
    table = build_table(
        id=ids,
        jclass=voted,
        merger=galaxies.read_booleans("merger"),
        uncertain=is_uncertain,
        jclass_recalibrated=np.where(is_uncertain, predicted, voted),
        jclass_of_neighbours=predicted,
    )
    query_rows = np.flatnonzero(is_uncertain & np.isfinite(similarities[:, 0]))
    neighbours = build_table(
        id=ids[query_rows].repeat(k),
        neighbour=ids[neighbour_rows[query_rows]].ravel(),
        similarity=similarities[query_rows].ravel(),
        neighbour_jclass=voted[neighbour_rows[query_rows]].ravel(),
    )
    agreement = tabulate_agreement(voted[is_confident], predicted[is_confident])
    agreement_text = ", ".join(
        f"JClass {row['jclass']}: {row['agree']}/{row['galaxies']}" for row in agreement.to_pylist()
    )
    summary = (
        f"Recalibrated {np.isfinite(predicted[is_uncertain]).sum():,} of {is_uncertain.sum():,} "
        f"uncertain galaxies. Confident ones that their neighbours agree with: {agreement_text}."
    )
    plots = {
        "": lambda: plot_confusion_matrix(voted[is_confident], predicted[is_confident]),
        "neighbours": lambda: plot_neighbours(galaxies.run, table, neighbours, k),
    }
    extra_tables = {"check": agreement, "neighbours": neighbours}
    return Result(table, plots, summary, extra_tables, galaxies.source_urls)


def find_nearest_references(
    vectors: np.ndarray, reference_rows: np.ndarray, k: int
) -> tuple[np.ndarray, np.ndarray]:
    """Find the `k` nearest of `reference_rows` to each row of `vectors`, excluding itself.

    Returns
    -------
    rows, similarities : (galaxy, k) arrays
        In descending order of cosine similarity, which is NaN for a galaxy without an embedding.
    """
    import faiss

    similarities, indices = faiss.knn(
        vectors, vectors[reference_rows], k + 1, faiss.METRIC_INNER_PRODUCT
    )
    similarities[indices < 0] = np.nan
    rows = reference_rows[indices]
    is_self = rows == np.arange(len(vectors))[:, None]
    columns = np.argsort(is_self, kind="stable")[:, :k]
    return np.take_along_axis(rows, columns, 1), np.take_along_axis(similarities, columns, 1)


def compute_weighted_jclass(jclasses: np.ndarray, similarities: np.ndarray) -> np.ndarray:
    """Average each row of `jclasses`, with negative weights clipped to keep it within 0 to 5."""
    weights = np.maximum(similarities, 0)
    weight_sums = weights.sum(axis=1)
    return (weights * jclasses).sum(axis=1) / np.where(weight_sums > 0, weight_sums, np.nan)


def tabulate_agreement(voted: np.ndarray, predicted: np.ndarray) -> pa.Table:
    """Count, for each voted class, the predictions that round to it or to an adjacent class."""
    is_finite = np.isfinite(voted + predicted)
    voted_levels = round_jclass(voted[is_finite])
    errors = round_jclass(predicted[is_finite]) - voted_levels
    levels, level_indices, counts = np.unique(voted_levels, return_inverse=True, return_counts=True)
    return build_table(
        jclass=levels.astype(int),
        galaxies=counts,
        agree=np.bincount(level_indices, errors == 0).astype(int),
        within_one=np.bincount(level_indices, abs(errors) <= 1).astype(int),
        mean_of_neighbours=np.bincount(level_indices, predicted[is_finite]) / counts,
    )
