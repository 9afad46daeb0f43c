"""The step `search`: a ranking of galaxies by their resemblance to a few confirmed jellyfish."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import ndtri
from scipy.stats import rankdata

from splusdist.core.errors import InputError
from splusdist.core.progress import Observer
from splusdist.core.settings import Settings
from splusdist.jellyfish.embeddings import read_unit_embeddings
from splusdist.jellyfish.galaxies import JoinedGalaxies, TableSource
from splusdist.jellyfish.plots.galleries import plot_ranking
from splusdist.jellyfish.result import Result, build_table

# Emission outside the disc is the only feature that mergers and irregulars do not share.
_FEATURE_WEIGHTS = {"similarity": 1.0, "morphometry": 1.0, "stripping": 10.0}
_SHAPE_COLUMNS = (
    *("asymmetry_r", "outer_asymmetry_r", "shape_asymmetry_r", "concentration_r"),
    *("gini_r", "m20_r", "entropy_r", "asymmetry_j0660", "outer_asymmetry_j0660"),
)
_STRIPPING_COLUMNS = ("stripping", "tail_pa")
_COVARIANCE_SHRINKAGE = 0.5  # a few examples constrain the mean of the shapes only weakly
_EMBEDDING_BATCH_SIZE = 50_000


def search(
    run: Any,
    examples: TableSource,
    tables: TableSource | Sequence[TableSource] = (),
    settings: Settings | None = None,
    observer: Observer | None = None,
) -> Result:
    """Rank galaxies as jellyfish candidates, by similarity, morphometry and stripping.

    For each feature, p is the fraction of galaxies with at least that value, and the score is
    Σ weight × -log₁₀ p. A missing feature counts as the median.

    Parameters
    ----------
    run : path, URL or Run
    examples : table
        The `id` of each confirmed jellyfish.
    tables : table or sequence of tables, optional
        The galaxies to rank; the whole run by default. With the table of `candidates`, no pixels
        are measured.
    settings, observer : optional
        Select the Dask cluster, and receive progress.

    Returns
    -------
    Result
        One row for each galaxy except the examples, in descending order of `score`.
    """
    galaxies = JoinedGalaxies(tables, run)
    example_galaxies = JoinedGalaxies(examples, galaxies.run)
    assert galaxies.run
    if not len(example_galaxies):
        raise InputError(f"{example_galaxies.source_urls[0]} has no example")
    stripping_columns, faults = _get_stripping_columns(galaxies, settings, observer)
    features = {
        "similarity": _compute_similarity(galaxies, example_galaxies),
        "morphometry": _compute_shape_discriminant(galaxies, example_galaxies),
        "stripping": stripping_columns["stripping"],
    }
    candidate_rows = np.flatnonzero(~np.isin(galaxies.ids, example_galaxies.ids))
    available_features = {
        name: values[candidate_rows]
        for name, values in features.items()
        if np.isfinite(values[candidate_rows]).any()
    }
    if not available_features:
        raise InputError(
            "no galaxy but the examples has an embedding, a shape or H-alpha to rank by"
        )
    scores = sum(
        -_FEATURE_WEIGHTS[name] * np.log10(_compute_exceedance_fractions(values))
        for name, values in available_features.items()
    )
    has_feature = np.isfinite(list(available_features.values())).any(axis=0)
    scores = np.where(has_feature, scores, np.nan)
    score_order = np.argsort(-scores, kind="stable")
    ranked_rows = candidate_rows[score_order]
    ra, dec = galaxies.read_positions()
    columns = features | stripping_columns | {"ra": ra, "dec": dec}
    table = build_table(
        id=np.array(galaxies.ids, str)[ranked_rows],
        rank=np.arange(1, len(ranked_rows) + 1),
        score=scores[score_order],
        **{name: values[ranked_rows] for name, values in columns.items()},
    )
    summary = (
        f"Ranked {len(table):,} galaxies from {len(example_galaxies)} example(s), "
        f"by {', '.join(available_features)}."
    )
    plots = {"": lambda: plot_ranking(galaxies.run, example_galaxies.ids, table)}
    source_urls = (*galaxies.source_urls, *example_galaxies.source_urls)
    return Result(table, plots, summary, source_urls=source_urls, faults=faults)


def _compute_exceedance_fractions(values: np.ndarray) -> np.ndarray:
    """Return each value's descending rank as a fraction in (0, 1); 0.5 for NaN."""
    fractions = rankdata(-values, nan_policy="omit") / (np.isfinite(values).sum() + 1)
    return np.nan_to_num(fractions, nan=0.5)


def _get_stripping_columns(
    galaxies: JoinedGalaxies, settings: Settings | None, observer: Observer | None
) -> tuple[dict[str, np.ndarray], dict[str, str]]:
    """Read the columns from the tables, or else measure them; also return the fields' errors."""
    if galaxies.has_column("stripping") or not galaxies.has_column("flags_j0660"):
        return {name: galaxies.read_numbers(name) for name in _STRIPPING_COLUMNS}, {}
    from splusdist.jellyfish.emission import measure_emission  # deferred: it imports Dask

    assert galaxies.run
    emission, faults = measure_emission(galaxies.run, galaxies.ids, settings, observer)
    return {name: emission[name] for name in _STRIPPING_COLUMNS}, faults


def _compute_similarity(galaxies: JoinedGalaxies, examples: JoinedGalaxies) -> np.ndarray:
    """Return each galaxy's mean cosine similarity to the examples."""
    run, ids = galaxies.run, galaxies.ids
    if run is None or run.manifest.encoder is None or not ids:
        return np.full(len(ids), np.nan)
    example_vectors = read_unit_embeddings(run, examples.ids)
    example_vectors = example_vectors[np.isfinite(example_vectors[:, 0])]
    if not len(example_vectors):
        return np.full(len(ids), np.nan)
    mean_vector = example_vectors.mean(axis=0)
    return np.concatenate(
        [
            read_unit_embeddings(run, ids[start : start + _EMBEDDING_BATCH_SIZE]) @ mean_vector
            for start in range(0, len(ids), _EMBEDDING_BATCH_SIZE)
        ]
    )


def _compute_shape_discriminant(galaxies: JoinedGalaxies, examples: JoinedGalaxies) -> np.ndarray:
    """Project each galaxy's shape statistics on Fisher's discriminant of the examples, in σ.

    The statistics are converted to normal scores, so their scales and outliers have no effect.
    """
    shapes = np.array(
        [np.r_[examples.read_numbers(name), galaxies.read_numbers(name)] for name in _SHAPE_COLUMNS]
    )
    scores = np.array([-ndtri(_compute_exceedance_fractions(values)) for values in shapes])
    covariance = (1 - _COVARIANCE_SHRINKAGE) * np.cov(scores)
    covariance += _COVARIANCE_SHRINKAGE * np.eye(len(scores))
    projections = np.linalg.solve(covariance, scores[:, : len(examples)].mean(axis=1)) @ scores
    projections = projections / (projections.std() or np.nan)
    return np.where(np.isfinite(shapes).any(axis=0), projections, np.nan)[len(examples) :]
