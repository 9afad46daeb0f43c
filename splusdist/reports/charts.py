"""The report's Matplotlib style, and the plotting functions that its charts share."""

import io
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.ndimage import gaussian_filter

FIGURE_SIZE_INCHES = (5, 3.3)
NEUTRAL_COLOUR = "#7d8794"
_TEXT_COLOUR, _GRID_COLOUR = "#39424e", "#e6e9ee"
CLASS_COLOURS = {
    "early": "#d1493f",
    "spiral": "#2b74c4",
    "unclassified": NEUTRAL_COLOUR,
    "all": _TEXT_COLOUR,
}
_FALLBACK_COLOURS = ("#1f9d7a", "#e09a1e", "#8b5fbf", "#d9679f", "#2aa5c0", "#8a6d3b", "#6a8f1f")
STYLE: Any = {
    "svg.fonttype": "none",  # keeps text as text, in the page's font
    "svg.hashsalt": "splusdist",
    "text.parse_math": False,
    "font.size": 9.5,
    "axes.formatter.useoffset": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#b9c0ca",
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": _GRID_COLOUR,
    "legend.frameon": False,
    "lines.markersize": 4,
    "xtick.major.size": 0,
    "ytick.major.size": 0,
    **dict.fromkeys(("text.color", "axes.labelcolor", "xtick.color", "ytick.color"), _TEXT_COLOUR),
}
_MAX_SCATTER_POINTS = 400  # per group; a larger group is drawn as contours
_CONTOUR_FRACTIONS = (0.9, 0.68, 0.3)
_DENSITY_BIN_COUNT = 72

GroupMasks = Mapping[str, np.ndarray]  # a boolean row mask for each class name


def create_axes(x_label: str = "", y_label: str = "", left_margin: float = 0.125) -> Axes:
    """Create axes at a fixed position: automatic layout would take longer than the drawing."""
    axes = Figure(FIGURE_SIZE_INCHES).add_axes((left_margin, 0.14, 0.975 - left_margin, 0.76))
    axes.locator_params(nbins=5)
    axes.set(xlabel=x_label, ylabel=y_label)
    axes.xaxis.set_label_coords(0.5, -0.11)
    axes.yaxis.set_label_coords(-0.105, 0.5)
    return axes


def render_svg(axes: Axes) -> str:
    """Add a legend if any artist has a label, and return the figure as an `<svg>` element."""
    if label_count := len(axes.get_legend_handles_labels()[1]):
        layout: Any = {"loc": "lower left", "bbox_to_anchor": (0, 1), "ncols": label_count}
        if label_count > 3:
            layout = {"loc": "upper right", "fontsize": 8}
        axes.legend(**layout, borderpad=0, handlelength=1.2, columnspacing=1.2)
    buffer = io.StringIO()
    empty_metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
    axes.figure.canvas.print_figure(buffer, format="svg", facecolor="none", metadata=empty_metadata)
    document = buffer.getvalue()
    return document[document.index("<svg") :]


def get_group_colour(name: str, group_index: int) -> str:
    """Return the fixed colour of the class `name`, or else a colour selected by `group_index`."""
    return CLASS_COLOURS.get(name, _FALLBACK_COLOURS[group_index % len(_FALLBACK_COLOURS)])


def compute_axis_limits(values: np.ndarray, margin: float = 0.08) -> tuple[float, float]:
    """Return the range of the central 99% of `values`, padded by the fraction `margin`."""
    lower, upper = np.nanpercentile(values, (0.5, 99.5), method="nearest")
    padding = margin * (upper - lower) if upper > lower else 0.5
    return float(lower - padding), float(upper + padding)


def plot_histograms(axes: Axes, values: np.ndarray, groups: GroupMasks, edges: Any = None) -> None:
    """Plot a normalised histogram for each group. Values beyond `edges` count in the end bins."""
    is_finite = np.isfinite(values)
    if edges is None:
        edge_count = int(np.clip(2.5 * is_finite.sum() ** 0.4, 8, 41))
        edges = np.linspace(*compute_axis_limits(values[is_finite]), edge_count)
    for group_index, (name, group_mask) in enumerate(groups.items()):
        counts = np.histogram(values[group_mask & is_finite].clip(edges[0], edges[-1]), edges)[0]
        if total := int(counts.sum()):
            plot_steps(axes, counts / total, edges, name, group_index, total)


def plot_steps(
    axes: Axes, heights: Any, edges: Any, name: str, group_index: int, total: int = 0
) -> None:
    """Plot one filled step histogram. A non-zero `total` is appended to its label."""
    x, y = np.repeat(edges, 2), np.r_[0, np.repeat(heights, 2), 0]
    colour = get_group_colour(name, group_index)
    axes.fill_between(x, y, color=colour, alpha=0.13, linewidth=0).sticky_edges.y.append(0)
    axes.plot(x, y, color=colour, linewidth=1.4, label=f"{name} ({total:,})" if total else name)


def plot_joint_distribution(axes: Axes, x: np.ndarray, y: np.ndarray, groups: GroupMasks) -> None:
    """Plot each group as points or, if it is large, as contours enclosing 90, 68 and 30% of it."""
    is_finite = np.isfinite(x) & np.isfinite(y)
    limits = compute_axis_limits(x[is_finite], 0.15), compute_axis_limits(y[is_finite], 0.15)
    for group_index, (name, group_mask) in enumerate(groups.items()):
        mask, colour = group_mask & is_finite, get_group_colour(name, group_index)
        point_count = mask.sum()
        label = f"{name} ({point_count:,})"
        if point_count <= _MAX_SCATTER_POINTS:
            axes.plot(
                x[mask], y[mask], "o", color=colour, alpha=0.6, markeredgewidth=0, label=label
            )
            continue
        density, *axis_edges = np.histogram2d(x[mask], y[mask], _DENSITY_BIN_COUNT, limits)
        density = gaussian_filter(density, 8 * point_count ** (-1 / 6)).T
        sorted_density = np.sort(density, axis=None)[::-1]
        enclosed_fractions = sorted_density.cumsum() / point_count
        levels = np.unique(np.interp(_CONTOUR_FRACTIONS, enclosed_fractions, sorted_density))
        centres = [(edges[1:] + edges[:-1]) / 2 for edges in axis_edges]
        for level in levels[levels < sorted_density[0]]:
            axes.contourf(*centres, density, (level, np.inf), colors=colour, alpha=0.12)
        axes.contour(*centres, density, levels, colors=colour, linewidths=1)
        axes.plot([], [], color=colour, label=label)
    axes.set(xlim=limits[0], ylim=limits[1])
