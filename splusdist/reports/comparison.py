"""Comparison of a run's classes with a reference catalogue (Bom et al. 2021, sections 6.1-6.3)."""

import posixpath
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from splusdist.core.errors import InputError
from splusdist.query.match import find_nearest_galaxies
from splusdist.query.run import Run
from splusdist.query.user_table import load_user_table
from splusdist.reports import charts
from splusdist.reports.blocks import Chart, ReportTable, Section, ShadedCount, format_number
from splusdist.reports.checks import check_early_exceeds_spiral
from splusdist.reports.reference_labels import (
    UNCERTAIN_LABEL,
    ClassReference,
    NumericReference,
    read_references,
)
from splusdist.tables.positions import DEC_ALIASES, RA_ALIASES, read_positions
from splusdist.training.metrics import compute_curves

_MAX_TABULATED_LABELS, _MAX_PLOTTED_LABELS = 20, 6
_MAX_UNIT_BIN_RANGE = 40  # integers within a smaller range get one histogram bin each
ClassScores = dict[str, np.ndarray]


def build_comparison_section(
    run: Run, table: Any, columns: Sequence[str] | None, radius_arcsec: float
) -> Section:
    """Cross-match `table` with the run, and compare its `columns` with the run's classes.

    If `columns` is None, every column with a recognised name is compared.
    """
    if not (run.manifest.classifier and run.manifest.classifier.classes):
        output_url = run.published.output_directory.get_url()
        raise InputError(f"{output_url} has no classes to compare: no model ran that has any")
    reference_table = load_user_table(table, RA_ALIASES, DEC_ALIASES)
    classes = run.manifest.classifier.classes
    references = read_references(reference_table, columns, classes)
    locators, separations, _ = find_nearest_galaxies(
        run, *read_positions(reference_table), radius_arcsec
    )
    rows = np.argsort(separations, kind="stable")[: (locators >= 0).sum()]
    rows = rows[np.unique(locators[rows], return_index=True)[1]]  # the nearest row of each galaxy
    predictions = run.take_rows(locators[rows], ["morph_class", *(f"p_{name}" for name in classes)])
    is_classified = predictions["morph_class"].is_valid().to_numpy()
    if not is_classified.any():
        raise InputError(
            f"no row of {reference_table.url} is within {radius_arcsec:g}″ of a galaxy with a class"
        )
    introduction = (
        f"The table's {len(reference_table):,} rows match {len(rows):,} of the run's galaxies "
        f"within {radius_arcsec:g}″, at a median of {np.median(separations[rows]):.2f}″. "
        f"Those with a class are compared: {is_classified.sum():,}."
    )
    rows, predictions = rows[is_classified], predictions.filter(is_classified)
    groups = {name: predictions["morph_class"].to_numpy() == name for name in classes}
    scores = {name: predictions[f"p_{name}"].to_numpy() for name in classes}
    blocks: list[Chart | ReportTable] = []
    for reference in references:
        if isinstance(reference, NumericReference):
            blocks += _compare_values(reference._replace(values=reference.values[rows]), groups)
        else:
            reference = reference._replace(labels=reference.labels[rows])
            blocks += _compare_classes(reference, groups, scores)
    if not blocks:
        raise InputError(
            f"the rows of {reference_table.url} that match a galaxy are blank in those columns"
        )
    return Section(f"Against {posixpath.basename(reference_table.url)}", blocks, introduction)


def _compare_values(reference: NumericReference, groups: charts.GroupMasks) -> Iterator[Chart]:
    name, values, direction = reference
    is_finite = np.isfinite(values)
    if not is_finite.any():
        return
    edges = None
    if (values[is_finite] % 1 == 0).all() and np.ptp(values[is_finite]) < _MAX_UNIT_BIN_RANGE:
        edges = np.arange(np.nanmin(values) - 0.5, np.nanmax(values) + 1)
    axes = charts.create_axes(name, "fraction")
    charts.plot_histograms(axes, values, groups, edges)
    medians = [
        f"{class_name} {np.median(values[group_mask & is_finite]):.3g}"
        for class_name, group_mask in groups.items()
        if (group_mask & is_finite).any()
    ]
    expectation = -direction * values, "lower" if direction > 0 else "higher"
    check_result = check_early_exceeds_spiral(groups, expectation) if direction else None
    caption = f"Medians: {', '.join(medians)}."
    yield Chart(f"{name} by predicted class", charts.render_svg(axes), caption, check_result)


def _compare_classes(
    reference: ClassReference, groups: charts.GroupMasks, scores: ClassScores
) -> Iterator[Chart | ReportTable]:
    name, labels, rule = reference
    labels_by_frequency = [label for label, _ in Counter(labels.tolist()).most_common()]
    label_masks = {
        label: labels == label for label in sorted(labels_by_frequency[:_MAX_TABULATED_LABELS])
    }
    rows = []
    for label, label_mask in label_masks.items():
        total = int(label_mask.sum())
        counts = [int((label_mask & group_mask).sum()) for group_mask in groups.values()]
        rows.append([label, *(ShadedCount(count, total) for count in counts)])
    caption = f"Rows are reference classes, and columns are predicted classes. {rule}"
    if len(labels_by_frequency) > _MAX_TABULATED_LABELS:
        caption += f" The {_MAX_TABULATED_LABELS} most frequent of {len(labels_by_frequency):,}."
    yield ReportTable(f"Classes by {name}", ["", *groups], rows, caption)

    plotted_class = "spiral" if "spiral" in scores else next(iter(scores))
    axes = charts.create_axes(f"p_{plotted_class}", "fraction")
    plotted_masks = {
        label: label_masks[label] for label in sorted(labels_by_frequency[:_MAX_PLOTTED_LABELS])
    }
    charts.plot_histograms(axes, scores[plotted_class], plotted_masks, np.linspace(0, 1, 21))
    caption = ""
    if UNCERTAIN_LABEL in plotted_masks:
        caption = f"Galaxies labelled {UNCERTAIN_LABEL} should have intermediate scores."
    yield Chart(f"Score by {name}", charts.render_svg(axes), caption)

    common_masks = {label: label_masks[label] for label in groups if label in label_masks}
    if len(common_masks) > 1:
        yield from _measure_agreement(name, common_masks, groups, scores)


def _measure_agreement(
    name: str, label_masks: charts.GroupMasks, groups: charts.GroupMasks, scores: ClassScores
) -> Iterator[Chart | ReportTable]:
    """Evaluate equations 7 to 9 of the paper over the classes that both catalogues use."""
    is_labelled = np.any(list(label_masks.values()), 0)
    axes = charts.create_axes("false positive rate", "recall")
    rows, agreement_count = [], 0
    for class_index, (label, label_mask) in enumerate(label_masks.items()):
        is_positive, is_predicted = label_mask[is_labelled], groups[label][is_labelled]
        curves = compute_curves(scores[label][is_labelled], is_positive)
        precision = is_positive[is_predicted].mean() if is_predicted.any() else None
        recall = is_predicted[is_positive].mean()
        false_positive_rate = is_predicted[~is_positive].mean()
        metrics = precision, recall, false_positive_rate, curves.auc
        rows.append([label, *(format_number(metric, ".3f") for metric in metrics)])
        agreement_count += int((is_positive & is_predicted).sum())
        axes.plot(
            np.r_[0, curves.false_positive_rate],
            np.r_[0, curves.recall],
            color=charts.get_group_colour(label, class_index),
            label=label,
        )
    axes.plot((0, 1), (0, 1), ":", color=charts.NEUTRAL_COLOUR)
    total = int(is_labelled.sum())
    caption = (
        f"The two agree on {agreement_count:,} of {total:,} galaxies "
        f"({agreement_count / total:.1%})."
    )
    header = "Class", "Precision", "Recall", "False positive rate", "AUC"
    yield ReportTable(f"Agreement with {name}", header, rows, caption)
    caption = "The reference class is treated as the truth."
    yield Chart(f"ROC against {name}", charts.render_svg(axes), caption)
