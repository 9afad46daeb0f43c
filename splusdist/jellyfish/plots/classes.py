"""Plots of the distribution and the reliability of JClass."""

from typing import TYPE_CHECKING

import numpy as np

from splusdist.jellyfish.plots.canvas import add_legend, create_figure, round_jclass

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_LEVELS = np.arange(6)
_BAR_GROUP_WIDTH = 0.8


def plot_class_counts(jclass: np.ndarray, groups: np.ndarray) -> "Figure":
    """Plot the number of galaxies in each class, with one bar for each name in `groups`."""
    figure = create_figure(7, 4)
    axes, names = figure.subplots(), np.unique(groups[np.isfinite(jclass)])
    for index, name in enumerate(names):
        counts = (round_jclass(jclass[groups == name])[:, None] == _LEVELS).sum(axis=0)
        positions = _LEVELS + _BAR_GROUP_WIDTH * ((index + 0.5) / len(names) - 0.5)
        bars = axes.bar(positions, counts, _BAR_GROUP_WIDTH / len(names), label=name)
        axes.bar_label(bars, [str(count or "") for count in counts], fontsize=8)
    axes.set(xlabel="JClass", ylabel="galaxies", xticks=_LEVELS)
    axes.locator_params("y", integer=True)
    add_legend(axes)
    return figure


def plot_confusion_matrix(voted: np.ndarray, predicted: np.ndarray) -> "Figure":
    """Plot the voters' JClass against the one predicted from the neighbours."""
    figure = create_figure(5, 4.8)
    axes = figure.subplots()
    voted_one_hot = round_jclass(voted)[:, None] == _LEVELS
    predicted_one_hot = round_jclass(predicted)[:, None] == _LEVELS
    counts = voted_one_hot.T.astype(int) @ predicted_one_hot
    row_fractions = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    axes.imshow(row_fractions, cmap="Blues", vmin=0, vmax=1.7, origin="lower")
    for row, column in np.argwhere(counts):
        axes.text(column, row, counts[row, column], ha="center", va="center")
    axes.set(xlabel="JClass of the neighbours", ylabel="JClass of the voters")
    axes.set_title("Confident galaxies, each left out in turn", fontsize=10)
    return figure
