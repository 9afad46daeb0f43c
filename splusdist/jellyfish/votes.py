"""The step `jclass`: aggregation of many voters' votes into one JClass for each galaxy."""

from typing import Any

import numpy as np

from splusdist.jellyfish import zooniverse
from splusdist.jellyfish.galaxies import (
    TableSource,
    factorize_strings,
    load_table,
    parse_booleans,
    parse_ids,
    reject_spelling_variants,
    resolve_ids,
)
from splusdist.jellyfish.plots.classes import plot_class_counts
from splusdist.jellyfish.result import Result, build_table
from splusdist.query.run import ensure_run
from splusdist.tables import UserTable
from splusdist.tables.parsing import ID_COLUMNS

_VOTER_COLUMNS = ("voter", "user", "user_name", "classifier")
_CLASS_COUNT = 6


def jclass(votes: TableSource, run: Any = None, keep_last: bool = False) -> Result:
    """Aggregate the votes of N voters on each galaxy.

    JClass is the median of the votes that flag no merger, and null if there is none. A merger
    needs more than N/2 flags. A galaxy is uncertain if it has more than ⌈N/2⌉ distinct classes,
    including those of merger votes, since the paper has uncertain mergers.

    Parameters
    ----------
    votes : table
        With `id, voter, jclass, merger`; or a Zooniverse export of classifications.
    run : path, URL or Run, optional
        Validates the ids, and merges superseded ones with their successors.
    keep_last : bool
        Whether a voter's second vote on a galaxy replaces the first, instead of being an error.

    Returns
    -------
    Result
        Has `id, jclass, merger, uncertain, voters, classes`.
    """
    table = load_table(
        votes, (*ID_COLUMNS, "subject_data"), _VOTER_COLUMNS, ("jclass", "annotations")
    )
    if table.find_column("annotations") and not table.find_column("jclass"):
        table = zooniverse.convert_to_votes(table)
    ids, voters = parse_ids(table, unique=False), table.get_text(_VOTER_COLUMNS)
    voted_classes = table.get_numbers("jclass")
    if run is None:
        reject_spelling_variants(table, ids, ())
    else:
        ids = resolve_ids(table, ids, ensure_run(run))
    merger_votes = np.zeros(len(ids), bool)
    if table.find_column("merger"):
        merger_votes = parse_booleans(table, "merger")
    table.reject_rows(
        np.flatnonzero(~(np.isnan(voted_classes) | np.isin(voted_classes, range(_CLASS_COUNT)))),
        lambda row: f"jclass is {voted_classes[row]:g}, but a vote is an integer from 0 to 5",
    )
    table.reject_rows(
        [row for row, name in enumerate(voters) if not name], lambda row: "the voter is blank"
    )
    galaxy_ids, galaxy_indices = factorize_strings(ids)
    final_rows = _select_final_votes(table, ids, galaxy_indices, voters, keep_last)

    # The axes are galaxy, merger flag and class; the extra class counts blank votes.
    shape = (len(galaxy_ids), 2, _CLASS_COUNT + 1)
    class_indices = np.nan_to_num(voted_classes, nan=_CLASS_COUNT).astype(int)
    bins = np.ravel_multi_index((galaxy_indices, merger_votes.astype(int), class_indices), shape)
    histogram = np.bincount(bins[final_rows], minlength=np.prod(shape)).reshape(shape)
    medians = _compute_histogram_medians(histogram[:, 0, :_CLASS_COUNT])
    voter_counts = histogram.sum(axis=(1, 2))
    distinct_class_counts = histogram[..., :_CLASS_COUNT].any(axis=1).sum(axis=1)
    is_merger = histogram[:, 1].sum(axis=1) > voter_counts / 2
    is_uncertain = distinct_class_counts > np.ceil(voter_counts / 2)
    classes = build_table(
        id=galaxy_ids,
        jclass=medians,
        merger=is_merger,
        uncertain=is_uncertain,
        voters=voter_counts,
        classes=distinct_class_counts,
    )
    summary = (
        f"{len(classes):,} galaxies: {np.sum((medians > 0) & ~is_merger):,} jellyfish "
        f"(JClass above 0) and {is_merger.sum():,} mergers. {is_uncertain.sum():,} are uncertain."
    )
    groups = np.select([is_merger, is_uncertain], ["merger", "uncertain"], "agreed")
    plots = {"": lambda: plot_class_counts(medians, groups)}
    return Result(classes, plots, summary, source_urls=(table.url,))


def normalize_voter(name: str) -> str:
    """Return `name` without the case and spacing that would make one person count twice."""
    return " ".join(name.casefold().split())


def _select_final_votes(
    table: UserTable, ids: list[str], galaxy_indices: np.ndarray, voters: list[str], keep_last: bool
) -> np.ndarray:
    """Return the row of each voter's last vote on each galaxy; repeats require `keep_last`."""
    spellings, spelling_indices = factorize_strings(voters)
    distinct_voters, voter_indices = factorize_strings(
        [normalize_voter(name) for name in spellings.to_pylist()]
    )
    keys = galaxy_indices * len(distinct_voters) + voter_indices[spelling_indices]
    sorted_rows = np.argsort(keys, kind="stable")
    superseded = np.flatnonzero(np.diff(keys[sorted_rows]) == 0)  # indices into sorted_rows
    if not keep_last:
        previous_rows = dict(zip(sorted_rows[superseded + 1], sorted_rows[superseded], strict=True))

        def describe_repeat(row: int) -> str:
            previous_name = voters[previous_rows[row]]
            alias = "" if previous_name == voters[row] else f" as {previous_name!r}"
            return (
                f"{voters[row]!r} has already voted on {ids[row]!r}{alias} "
                "(--keep-last takes the later vote)"
            )

        table.reject_rows(sorted(previous_rows), describe_repeat)
    return np.delete(sorted_rows, superseded)


def _compute_histogram_medians(counts: np.ndarray) -> np.ndarray:
    """Return the median class of each row of (galaxy, class) `counts`; NaN for an empty row."""
    cumulative_counts = counts.cumsum(axis=1)
    totals = cumulative_counts[:, -1:]
    lower_medians = (cumulative_counts <= (totals - 1) // 2).sum(axis=1)
    upper_medians = (cumulative_counts <= totals // 2).sum(axis=1)
    return np.where(totals[:, 0] > 0, (lower_medians + upper_medians) / 2, np.nan)
