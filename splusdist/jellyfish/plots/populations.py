"""Plots of shape statistics and star formation by JClass."""

from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np
from scipy.stats import gaussian_kde

from splusdist.jellyfish.plots.canvas import (
    EMISSION_COLOUR,
    JCLASS_COLOURS,
    add_legend,
    create_figure,
    iterate_jclass_groups,
)

if TYPE_CHECKING:
    from matplotlib.figure import Figure, SubFigure

_MIN_KDE_GALAXIES = 5
_KDE_GRID_SIZE = 80


def plot_shapes(jclass: np.ndarray, shapes: dict[str, np.ndarray]) -> "Figure":
    """Plot H against G and against n, with each class's half-maximum contour and marginals."""
    figure = create_figure(12, 5.6)
    grid = figure.add_gridspec(1, 2)
    for index, (name, x_label) in enumerate((("gini", "Gini G"), ("sersic_n", "Sérsic n"))):
        is_finite = np.isfinite(jclass + shapes["entropy"] + shapes[name])
        points = np.array([shapes[name], shapes["entropy"]])[:, is_finite]
        _plot_joint_density(figure.add_subfigure(grid[index]), jclass[is_finite], points, x_label)
    return figure


def _plot_joint_density(
    figure: "SubFigure", jclass: np.ndarray, points: np.ndarray, x_label: str
) -> None:
    """Plot `points`, a (2, galaxy) array of x and entropy."""
    (top_axes, corner_axes), (main_axes, right_axes) = figure.subplots(
        2, 2, sharex="col", sharey="row", width_ratios=(5, 1), height_ratios=(1, 5)
    )
    for rows, label, colour in iterate_jclass_groups(jclass):
        class_points = points[:, rows]
        main_axes.plot(*class_points, "o", color=colour, markersize=3.5, label=label)
        if len(rows) < _MIN_KDE_GALAXIES:
            continue
        x, y = _build_kde_axis(points[0]), _build_kde_axis(points[1])
        with suppress(np.linalg.LinAlgError):  # the points are collinear
            density = gaussian_kde(class_points)(np.reshape(np.meshgrid(x, y), (2, -1)))
            density = density.reshape(len(y), len(x))
            main_axes.contour(x, y, density, [density.max() / 2], colors=colour)
            top_axes.plot(x, gaussian_kde(class_points[0])(x), color=colour)
            right_axes.plot(gaussian_kde(class_points[1])(y), y, color=colour)
    for axes in (top_axes, corner_axes, right_axes):
        axes.set_axis_off()
    main_axes.set(xlabel=x_label, ylabel="entropy H")
    add_legend(main_axes)


def _build_kde_axis(values: np.ndarray) -> np.ndarray:
    padding = np.ptp(values) / 8
    return np.linspace(values.min() - padding, values.max() + padding, _KDE_GRID_SIZE)


def plot_sfr_and_mass(
    jclass: np.ndarray, selection: np.ndarray, sfr: np.ndarray, log_mass: np.ndarray
) -> "Figure":
    """Plot SFR against mass, with the distributions of both for jellyfish and for the others."""
    figure = create_figure(10, 6.4)
    (main_axes, cumulative_axes), (histogram_axes, corner_axes) = figure.subplots(
        2, 2, sharex="col", sharey="row", width_ratios=(3, 1), height_ratios=(3, 1)
    )
    is_finite = np.isfinite(jclass + sfr)
    jclass, is_control = jclass[is_finite], selection[is_finite] == "control"
    log_sfr, log_mass = np.log10(sfr[is_finite]), log_mass[is_finite]
    for rows, label, colour in iterate_jclass_groups(jclass):
        main_rows, control_rows = rows[~is_control[rows]], rows[is_control[rows]]
        main_axes.plot(log_mass[main_rows], log_sfr[main_rows], "o", color=colour, label=label)
        main_axes.plot(log_mass[control_rows], log_sfr[control_rows], "s", color=colour)
    if is_control.any():
        main_axes.plot([], [], "s", color="black", label="control")
    bins = np.histogram_bin_edges(log_mass[np.isfinite(log_mass)], 12)
    for mask, label, colour in (
        (jclass == 0, "others", JCLASS_COLOURS[0]),
        (jclass > 0, "jellyfish", EMISSION_COLOUR),
    ):
        if mask.any():
            cumulative_axes.ecdf(log_sfr[mask], orientation="horizontal", color=colour)
            counts = np.histogram(log_mass[mask], bins)[0]
            histogram_axes.stairs(counts, bins, color=colour, label=label)
    main_axes.set(ylabel="log SFR (M☉/yr)")
    cumulative_axes.tick_params(labelbottom=True)
    cumulative_axes.set(xlabel="cumulative fraction")
    histogram_axes.set(xlabel="log stellar mass (M☉)", ylabel="galaxies")
    corner_axes.set_axis_off()
    add_legend(main_axes)
    add_legend(histogram_axes)
    return figure
