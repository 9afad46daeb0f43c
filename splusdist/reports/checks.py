"""Consistency checks of the classes against the measurements (Bom et al. 2021, section 6)."""

from collections.abc import Iterator

import numpy as np

from splusdist.core.bands import BANDS
from splusdist.reports import charts
from splusdist.reports.blocks import Chart, CheckResult, Section
from splusdist.reports.sample import EIGHT_BANDS, ReportSample
from splusdist.training.metrics import compute_curves

_SIGNIFICANCE_SIGMA = 3
_MIN_GALAXIES_PER_MEDIAN = 3


def build_checks_section(sample: ReportSample) -> Section:
    """Build the charts of scores, concentration, entropy, colours and class fractions."""
    blocks = [
        *_build_score_charts(sample),
        *_build_concentration_entropy_charts(sample),
        *_build_colour_charts(sample),
        *_build_band_trend_charts(sample),
        *_build_class_fraction_charts(sample),
    ]
    introduction = (
        "The checks of Bom et al. (2021, §6). Each chart includes all galaxies with a class and "
        "the plotted values, flagged or not."
    )
    if "all" in sample.groups:
        introduction = "No galaxy has a class, so the charts show all of them together."
    if sample.sampling_interval > 1:
        introduction += f" They use a random one in {sample.sampling_interval} of the catalogue."
    return Section("Checks", blocks, introduction)


def compute_mann_whitney(
    values: np.ndarray, first_mask: np.ndarray, second_mask: np.ndarray
) -> tuple[float, float]:
    """Compare two groups of `values` by the Mann–Whitney test, which ties make conservative.

    Returns
    -------
    probability : float
        That a value of the first group exceeds one of the second; NaN if a group is empty.
    z_score : float
        The deviation of `probability` from ½, in σ.
    """
    first_mask, second_mask = first_mask & np.isfinite(values), second_mask & np.isfinite(values)
    first_count, second_count = int(first_mask.sum()), int(second_mask.sum())
    if not (first_count and second_count):
        return np.nan, np.nan
    union_mask = first_mask | second_mask
    probability = compute_curves(values[union_mask], first_mask[union_mask]).auc
    sigma = np.sqrt((first_count + second_count + 1) / (12 * first_count * second_count))
    return probability, (probability - 0.5) / sigma


def check_early_exceeds_spiral(
    groups: charts.GroupMasks, *expectations: tuple[np.ndarray, str]
) -> CheckResult | None:
    """Test whether early types exceed spirals in each (values, description) of `expectations`.

    Return None if either class has no values.
    """
    if not {"early", "spiral"} <= groups.keys():
        return None
    probabilities, z_scores = np.transpose(
        [
            compute_mann_whitney(values, groups["early"], groups["spiral"])
            for values, _ in expectations
        ]
    )
    if np.isnan(probabilities).any():
        return None
    clauses = [
        f"{description} in {probability:.0%}"
        for (_, description), probability in zip(expectations, probabilities, strict=True)
    ]
    text = f"the early type is {' and '.join(clauses)} of early–spiral pairs."
    if min(z_scores) < -_SIGNIFICANCE_SIGMA:
        return CheckResult(False, f"Reversed: {text}")
    if min(z_scores) > _SIGNIFICANCE_SIGMA:
        return CheckResult(True, f"As expected: {text}")
    return CheckResult(None, f"Not significant: {text}")


def compute_wilson_interval(
    successes: np.ndarray, trials: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the 68% Wilson interval of `successes / trials`, which is valid at 0 and 1 too."""
    centre = successes + 0.5
    half_width = np.sqrt(successes * (trials - successes) / trials + 0.25)
    return (centre - half_width) / (trials + 1), (centre + half_width) / (trials + 1)


def _build_score_charts(sample: ReportSample) -> Iterator[Chart]:
    if "all" in sample.groups:
        return
    axes = charts.create_axes("probability of the class", "fraction")
    scores = np.array([sample[f"p_{name}"] for name in sample.classes])
    scores = scores[:, np.isfinite(scores).all(0)]
    edges = np.linspace(0, 1, 21)
    for class_index, (name, class_scores) in enumerate(zip(sample.classes, scores, strict=True)):
        fractions = np.histogram(class_scores, edges)[0] / len(class_scores)
        charts.plot_steps(axes, fractions, edges, name, class_index)
    confident_fraction = np.mean(scores.max(0) > 0.9)
    caption = (
        "A confident model's scores peak at 0 and 1. "
        f"Here {confident_fraction:.0%} score over 0.9 in a class."
    )
    yield Chart("Scores", charts.render_svg(axes), caption)


def _build_concentration_entropy_charts(sample: ReportSample) -> Iterator[Chart]:
    for title_suffix, bands, caption in (
        ("in r", ["r"], "Early types are more concentrated, and of lower entropy."),
        ("in eight bands", EIGHT_BANDS, f"The mean of {', '.join(EIGHT_BANDS)}, where all exist."),
    ):
        c2 = np.mean([sample[f"c2_{band}"] for band in bands], 0)
        entropy = np.mean([sample[f"entropy_{band}"] for band in bands], 0)
        if not np.isfinite(c2 + entropy).any():
            continue
        axes = charts.create_axes("C₂", "H")
        charts.plot_joint_distribution(axes, c2, entropy, sample.groups)
        check_result = check_early_exceeds_spiral(
            sample.groups, (c2, "higher in C₂"), (-entropy, "lower in H")
        )
        if axes.collections:
            caption += " Contours enclose 30, 68 and 90%."
        title = f"Concentration and entropy {title_suffix}"
        yield Chart(title, charts.render_svg(axes), caption, check_result)


def _build_colour_charts(sample: ReportSample) -> Iterator[Chart]:
    for blue_band, red_band in (("g", "r"), ("u", "z")):
        colour = sample[f"mag_{blue_band}"] - sample[f"mag_{red_band}"]
        if not np.isfinite(colour).any():
            continue
        label = f"{blue_band} − {red_band}"
        axes = charts.create_axes(label, "fraction")
        charts.plot_histograms(axes, colour, sample.groups)
        caption = "Observed colours, with no correction for dust or redshift."
        check_result = check_early_exceeds_spiral(sample.groups, (colour, "redder"))
        yield Chart(f"Colour {label}", charts.render_svg(axes), caption, check_result)


def _build_band_trend_charts(sample: ReportSample) -> Iterator[Chart]:
    for quantity, symbol, sign, comparative in (
        ("c1", "C₁", 1, "higher"),
        ("entropy", "H", -1, "lower"),
    ):
        axes = charts.create_axes("band", symbol)
        columns = [sample[f"{quantity}_{band}"] for band in BANDS]
        for group_index, (name, group_mask) in enumerate(sample.groups.items()):
            percentiles = {}
            for band_index, column in enumerate(columns):
                values = column[group_mask & np.isfinite(column)]
                if len(values) >= _MIN_GALAXIES_PER_MEDIAN:
                    percentiles[band_index] = np.percentile(values, (16, 50, 84))
            if percentiles:
                band_indices = list(percentiles)
                lower, median, upper = np.transpose(list(percentiles.values()))
                colour = charts.get_group_colour(name, group_index)
                axes.fill_between(band_indices, lower, upper, color=colour, alpha=0.13, linewidth=0)
                axes.plot(band_indices, median, "o-", color=colour, label=name)
        if not axes.lines:
            continue
        axes.set_xticks(range(len(BANDS)), [band.removeprefix("j0") for band in BANDS])
        caption = "Medians, with the 16th to 84th percentiles, of those measured in each band."
        check_result = check_early_exceeds_spiral(
            sample.groups, (sign * sample[f"{quantity}_r"], f"{comparative} in r-band {symbol}")
        )
        yield Chart(f"{symbol} across the bands", charts.render_svg(axes), caption, check_result)


def _build_class_fraction_charts(sample: ReportSample) -> Iterator[Chart]:
    if "all" in sample.groups:
        return
    is_classified = np.any(list(sample.groups.values()), 0)
    class_names = ["spiral"] if "spiral" in sample.classes else list(sample.groups)
    title_prefix = "Spiral" if class_names == ["spiral"] else "Class"
    for column, quantity, x_label, caption in (
        ("mag_r", "magnitude", "r", "Arms fade first, so a fall at the faint end may be a bias."),
        (
            "seeing_r",
            "seeing",
            "seeing in r (arcsec)",
            "A slope is a bias: poor seeing hides arms.",
        ),
    ):
        valid_mask = is_classified & np.isfinite(sample[column])
        if not valid_mask.any():
            continue
        values = sample[column][valid_mask]
        bin_count = int(np.clip(len(values) ** 0.33, 1, 12))
        inner_edges = np.linspace(*charts.compute_axis_limits(values, 0), bin_count + 1)[1:-1]
        # Renumbering drops the empty bins.
        bin_indices = np.unique(inner_edges.searchsorted(values), return_inverse=True)[1]
        totals = np.bincount(bin_indices)
        bin_means = np.bincount(bin_indices, values) / totals
        axes = charts.create_axes(x_label, "fraction")
        for class_index, name in enumerate(class_names):
            counts = np.bincount(bin_indices, sample.groups.get(name, ~is_classified)[valid_mask])
            colour = charts.get_group_colour(name, class_index)
            interval = compute_wilson_interval(counts, totals)
            axes.vlines(bin_means, *interval, color=colour, alpha=0.5)
            axes.plot(bin_means, counts / totals, "o-", color=colour, label=name)
        axes.set_ylim(-0.02, 1.02)
        yield Chart(
            f"{title_prefix} fraction by {quantity}",
            charts.render_svg(axes),
            f"Of those with a class, with 68% intervals. {caption}",
        )
