"""The step `statistics`: jellyfish against other galaxies, in number, shape and star formation."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from scipy.stats import ks_2samp, spearmanr

from splusdist.core.errors import InputError
from splusdist.jellyfish.galaxies import JoinedGalaxies, TableSource
from splusdist.jellyfish.matching import match_pairs
from splusdist.jellyfish.plots.canvas import round_jclass
from splusdist.jellyfish.plots.classes import plot_class_counts
from splusdist.jellyfish.plots.populations import plot_sfr_and_mass, plot_shapes
from splusdist.jellyfish.result import Result, build_table

# A table's column takes precedence over the run's r band. G is Lotz's definition, since noise
# raises gini_mfmtk above 1.
_SHAPE_COLUMNS = {
    "gini": ("gini", "gini_r"),
    "entropy": ("entropy", "entropy_r"),
    "sersic_n": ("sersic_n", "sersic_n_r"),
}
_STATMORPH_FAILURE_VALUE = -99
_MASS_TOLERANCE_DEX = 0.2
_MIN_SAMPLE_SIZE = 3
_TEST_SCHEMA = pa.schema(
    dict.fromkeys(("quantity", "samples", "within", "matched_in"), pa.string())
    | dict.fromkeys(("n_first", "n_second"), pa.int64())
    | dict.fromkeys(("median_first", "median_second", "statistic", "p_value"), pa.float64())
)
_SHAPE_SCHEMA = pa.schema(
    {"quantity": pa.string(), "jclass": pa.int64(), "galaxies": pa.int64()}
    | dict.fromkeys(("median", "spearman", "spearman_p"), pa.float64())
)


def statistics(
    tables: TableSource | Sequence[TableSource], run: Any = None, max_error: float = 0.5
) -> Result:
    """Compare jellyfish (JClass above 0) with the others (JClass 0) by two-sample KS tests.

    Mergers are in neither sample, and flagged fits are excluded.

    Parameters
    ----------
    tables : table or sequence of tables
        Must have `id` and `jclass`. SFRs, masses and shapes are tested if they are present.
    run : path, URL or Run, optional
        Supplies the columns that `tables` lack.
    max_error : float
        SFRs with this relative error or more are excluded.

    Returns
    -------
    Result
        One row for each test. `tables["counts"]` is the paper's Fig. 4, and `tables["shapes"]`
        has the medians by class.
    """
    if not max_error > 0:
        raise InputError(f"max_error is {max_error}, but must be positive")
    galaxies = JoinedGalaxies(tables, run, required_columns=["jclass"])
    jclass = np.where(galaxies.read_booleans("merger"), np.nan, galaxies.read_jclasses())
    selection = galaxies.read_selections()
    shapes = _read_unflagged_shapes(galaxies)
    sfr, sfr_err = galaxies.read_numbers("sfr"), galaxies.read_numbers("sfr_err", 0)
    log_mass = galaxies.read_numbers("log_mass", 0, 15)
    is_usable = sfr > 0
    if galaxies.has_column("sfr_err"):
        is_usable &= sfr_err < max_error * sfr
    sfr = np.where(is_usable, sfr, np.nan)

    test_rows = [
        dict(zip(_TEST_SCHEMA.names, row, strict=True))
        for quantity, values in {"sfr": sfr, "log_mass": log_mass, **shapes}.items()
        if np.isfinite(values).any()
        for row in _run_ks_tests(quantity, values, jclass, selection, log_mass)
    ]
    cluster_names = galaxies.read_text("cluster")
    groups = np.select(
        [selection == "control", cluster_names != "", selection != ""],
        [selection, cluster_names, selection],
        "unselected" if galaxies.has_column("selection") else "all",
    )
    extra_tables = {"counts": _count_by_class(jclass, groups)}
    plots = {"counts": lambda: plot_class_counts(np.where(jclass > 0, jclass, np.nan), groups)}
    if np.isfinite(list(shapes.values())).any():
        extra_tables["shapes"] = _summarise_shapes(jclass, shapes)
        plots["shapes"] = lambda: plot_shapes(jclass, shapes)
    if np.isfinite(sfr).any():
        plots["sfr"] = lambda: plot_sfr_and_mass(jclass, selection, sfr, log_mass)
    return Result(
        pa.Table.from_pylist(test_rows, _TEST_SCHEMA),
        plots,
        _format_summary(jclass, test_rows),
        extra_tables,
        galaxies.source_urls,
        optional_outputs=("shapes", "shapes.png", "sfr.png"),
    )


def _read_unflagged_shapes(galaxies: JoinedGalaxies) -> dict[str, np.ndarray]:
    is_flagged = galaxies.read_numbers(("flags_r", "flags")) > 0
    shapes = {name: galaxies.read_numbers(aliases) for name, aliases in _SHAPE_COLUMNS.items()}
    for values in shapes.values():
        values[is_flagged | (values == _STATMORPH_FAILURE_VALUE)] = np.nan
    return shapes


def _format_summary(jclass: np.ndarray, test_rows: list[dict[str, Any]]) -> str:
    summary = f"{np.sum(jclass > 0):,} jellyfish and {np.sum(jclass == 0):,} others."
    lines = [
        f"\n  {row['within']}{', at matched mass' if row['matched_in'] else ''}: "
        f"p = {row['p_value']:.2g} ({row['n_first']:,} against {row['n_second']:,})"
        for row in test_rows
        if (row["quantity"], row["samples"]) == ("sfr", "jellyfish, others")
        and row["p_value"] is not None
    ]
    if lines:
        summary += f" KS tests of their SFRs, by selection:{''.join(lines)}"
    return summary


def _run_ks_tests(
    quantity: str,
    values: np.ndarray,
    jclass: np.ndarray,
    selection: np.ndarray,
    log_mass: np.ndarray,
) -> Iterator[tuple]:
    """Yield rows of _TEST_SCHEMA.

    The control sample is selected for having no H-alpha, so each selection is also tested alone.
    """
    is_finite = np.isfinite(values)
    for subset in ["all", *sorted(set(selection.tolist()) - {""})]:
        subset_mask = is_finite & ((selection == subset) | (subset == "all"))
        is_jellyfish, is_other = subset_mask & (jclass > 0), subset_mask & (jclass == 0)
        jellyfish_values, other_values = values[is_jellyfish], values[is_other]
        test_result = _compare_samples(jellyfish_values, other_values)
        yield quantity, "jellyfish, others", subset, None, *test_result
        if quantity != "log_mass" and np.isfinite(log_mass).any():
            jellyfish_rows, other_rows = match_pairs(
                log_mass[is_jellyfish], log_mass[is_other], _MASS_TOLERANCE_DEX
            )
            test_result = _compare_samples(
                jellyfish_values[jellyfish_rows], other_values[other_rows]
            )
            yield quantity, "jellyfish, others", subset, "log_mass", *test_result
    if "control" in selection:
        main_values = values[is_finite & (selection == "main")]
        control_values = values[is_finite & (selection == "control")]
        yield quantity, "main, control", "all", None, *_compare_samples(main_values, control_values)


def _compare_samples(first: np.ndarray, second: np.ndarray) -> tuple:
    """Return both sizes, both medians, and the KS statistic and p-value; None where undefined."""
    medians = [np.median(sample) if len(sample) else None for sample in (first, second)]
    is_testable = min(len(first), len(second)) >= _MIN_SAMPLE_SIZE
    statistic, p_value = ks_2samp(first, second) if is_testable else (None, None)
    return len(first), len(second), *medians, statistic, p_value


def _count_by_class(jclass: np.ndarray, groups: np.ndarray) -> pa.Table:
    has_class = np.isfinite(jclass)
    keys = build_table(group=groups[has_class], jclass=round_jclass(jclass[has_class]).astype(int))
    counts = keys.group_by(keys.column_names).aggregate([([], "count_all")])
    sort_keys = [(name, "ascending") for name in keys.column_names]
    return counts.rename_columns({"count_all": "galaxies"}).sort_by(sort_keys)


def _summarise_shapes(jclass: np.ndarray, shapes: dict[str, np.ndarray]) -> pa.Table:
    """Return each class's median, with the rank correlation with JClass over all classes."""
    rows = []
    for quantity, column in shapes.items():
        is_finite = np.isfinite(column + jclass)
        values, levels = column[is_finite], round_jclass(jclass[is_finite])
        is_testable = len(values) >= _MIN_SAMPLE_SIZE and np.ptp(levels) and np.ptp(values)
        correlation, p_value = spearmanr(jclass[is_finite], values) if is_testable else (None, None)
        rows += [
            {
                "quantity": quantity,
                "jclass": int(level),
                "galaxies": int(np.sum(levels == level)),
                "median": np.median(values[levels == level]),
                "spearman": correlation,
                "spearman_p": p_value,
            }
            for level in np.unique(levels)
        ]
    return pa.Table.from_pylist(rows, _SHAPE_SCHEMA)
