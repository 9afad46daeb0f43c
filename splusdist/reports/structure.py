"""The report's charts of bulge fractions and sizes."""

from collections.abc import Iterator

import numpy as np

from splusdist.reports import charts
from splusdist.reports.blocks import Chart, Section
from splusdist.reports.sample import ReportSample

_FRACTION_EDGES = np.linspace(0, 1, 11)
_RADIUS_TICKS_ARCSEC = 0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50, 100, 200, 500


def build_structure_section(sample: ReportSample) -> Section:
    """Build the charts for which the catalogue has values."""
    return Section("Structure", [*_build_bulge_charts(sample), *_build_size_charts(sample)])


def _build_bulge_charts(sample: ReportSample) -> Iterator[Chart]:
    fractions, component_counts = sample["bulge_fraction_r"], sample["component_count"]
    if not any(np.isfinite(fractions[mask]).any() for mask in sample.groups.values()):
        return
    axes = charts.create_axes("bulge fraction in r", "fraction of galaxies")
    charts.plot_histograms(axes, fractions, sample.groups, _FRACTION_EDGES)
    counts = (
        f"{name} {np.sum(component_counts[mask] == 2):,} of {mask.sum():,}"
        for name, mask in sample.groups.items()
    )
    caption = f"Only galaxies with two components: {', '.join(counts)}. "
    caption += "Pure discs, pure ellipticals and faint galaxies have one."
    yield Chart("Bulge fraction", charts.render_svg(axes), caption)


def _build_size_charts(sample: ReportSample) -> Iterator[Chart]:
    mags, log_radii = sample["mag_total_r"], np.log10(sample["model_rhalf"])
    if not np.isfinite(mags + log_radii).any():
        return
    axes = charts.create_axes("total r", "half-light radius (arcsec)")
    axes.set_yticks(np.log10(_RADIUS_TICKS_ARCSEC), map(str, _RADIUS_TICKS_ARCSEC))
    groups = dict(sample.groups)
    if (is_unclassified := ~np.any(list(groups.values()), axis=0)).any():
        groups["unclassified"] = is_unclassified
    charts.plot_joint_distribution(axes, mags, log_radii, groups)
    caption = "The semi-major axis of the best model, corrected for the seeing."
    yield Chart("Size against magnitude", charts.render_svg(axes), caption)
