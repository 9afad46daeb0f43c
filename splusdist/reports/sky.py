"""Maps of the galaxies' sky positions. Angles are in degrees."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from splusdist.reports import charts
from splusdist.reports.blocks import Chart
from splusdist.reports.sample import ReportSample

_MAX_SCATTER_POINTS = 3000
_ALL_SKY_GRID_DEG = 2.0  # positions are rounded to this grid
_GALAXIES_PER_CELL = 25  # of the density map, for a uniform distribution
_MAX_CELLS_PER_AXIS = 200


def build_all_sky_chart(sample: ReportSample) -> Chart:
    """Plot the occupied grid points in the Mollweide projection."""
    figure = Figure(charts.FIGURE_SIZE_INCHES)
    axes = figure.add_axes((0.08, 0.02, 0.9, 0.96), projection="mollweide")
    longitude = (180 - sample["ra"]) % 360 - 180
    x, y = np.round(longitude / _ALL_SKY_GRID_DEG), np.round(sample["dec"] / _ALL_SKY_GRID_DEG)
    points = np.unique(x + 1j * y) * np.radians(_ALL_SKY_GRID_DEG)
    marker_size = np.clip(30 / np.sqrt(len(points)), 2.5, 7)
    colour = charts.CLASS_COLOURS["spiral"]
    axes.plot(points.real, points.imag, "o", color=colour, ms=marker_size, mew=0)
    meridians = np.arange(-120, 121, 60)
    axes.set_xticks(np.radians(meridians), [f"{-angle % 360}°" for angle in meridians])
    axes.set_yticks(np.radians([-60, -30, 0, 30, 60]))
    return Chart("On the sky", charts.render_svg(axes), "Mollweide, with east to the left.")


def unwrap_ra(ra: np.ndarray) -> np.ndarray:
    """Move the discontinuity of `ra` into its widest gap, so a field on RA = 0 is contiguous."""
    sorted_ra = np.sort(ra)
    start = sorted_ra[np.diff(sorted_ra, prepend=sorted_ra[-1] - 360).argmax()]
    return np.where(ra >= start, ra - 360, ra) if start > sorted_ra[0] else ra


def build_close_up_chart(sample: ReportSample) -> Chart:
    """Plot the covered region: as points by class or, for many galaxies, as a density map."""
    ra, dec = unwrap_ra(sample["ra"]), sample["dec"]
    axes = charts.create_axes("RA", "Dec")
    axes.xaxis.set_major_formatter(lambda angle, _: f"{round(angle, 4) % 360:.7g}°")
    axes.yaxis.set_major_formatter(lambda angle, _: f"{round(angle, 4):.7g}°")
    cos_dec = max(np.cos(np.radians(np.median(dec))), 0.05)
    if len(ra) <= _MAX_SCATTER_POINTS:
        marker_size = np.clip(60 / np.sqrt(len(ra)), 2, 5)
        for group_index, (name, mask) in enumerate(sample.groups_with_unclassified.items()):
            colour = charts.get_group_colour(name, group_index)
            axes.plot(ra[mask], dec[mask], "o", color=colour, ms=marker_size, mew=0, label=name)
        caption = "Each dot is a galaxy."
    else:
        median_density = _plot_density(axes, ra, dec, cos_dec, sample.sampling_interval)
        caption = f"Darker is denser. The median is {median_density:,.0f} galaxies a square degree."
    ra_per_dec = axes.bbox.width / axes.bbox.height / cos_dec
    half_height = 0.54 * max(np.ptp(dec), np.ptp(ra) / ra_per_dec, 0.01)
    half_width = min(ra_per_dec * half_height, 190)
    centre_ra, centre_dec = (ra.min() + ra.max()) / 2, (dec.min() + dec.max()) / 2
    axes.set(
        xlim=(centre_ra + half_width, centre_ra - half_width),
        ylim=(max(centre_dec - half_height, -90), min(centre_dec + half_height, 90)),
    )
    axes.set_aspect("auto")
    return Chart("Close up", charts.render_svg(axes), caption)


def _plot_density(
    axes: Axes, ra: np.ndarray, dec: np.ndarray, cos_dec: float, sampling_interval: int
) -> float:
    """Plot galaxies per square degree, and return the median of the non-empty cells."""
    width, height = np.ptp(ra) * cos_dec + 1e-3, np.ptp(dec) + 1e-3
    cell_size = max(
        np.sqrt(_GALAXIES_PER_CELL * width * height / len(ra)),
        max(width, height) / _MAX_CELLS_PER_AXIS,
    )
    bin_counts = np.ceil([width / cell_size, height / cell_size]).astype(int)
    counts, ra_edges, dec_edges = np.histogram2d(ra, dec, bin_counts)
    cell_areas = np.diff(ra_edges)[:, None] * np.degrees(np.diff(np.sin(np.radians(dec_edges))))
    density = np.ma.masked_equal(sampling_interval * counts / cell_areas, 0).T
    max_density = 1.3 * np.percentile(density.compressed(), 98)
    axes.imshow(
        density,
        "Blues",
        vmin=-max_density / 5,
        vmax=max_density,
        origin="lower",
        extent=(ra_edges[0], ra_edges[-1], dec_edges[0], dec_edges[-1]),
        interpolation="none",
        zorder=2,
    )
    return float(np.median(density.compressed()))
