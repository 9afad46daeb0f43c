"""Colours and helper functions that the plots share."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

JCLASS_COLOURS = ("#9a9a9a", "#56b4e9", "#009e73", "#e69f00", "#d55e00", "#7b2d8e")
DEFAULT_COLOUR, EMISSION_COLOUR = "#1f4e79", "#d6308a"
_MAX_POINTS_PER_CLASS = 2000


def create_figure(width_inches: float, height_inches: float, auto_layout: bool = True) -> "Figure":
    """Create a figure outside pyplot, importing Matplotlib on first use."""
    from matplotlib.figure import Figure

    return Figure((width_inches, height_inches), layout="constrained" if auto_layout else None)


def round_jclass(jclass: np.ndarray) -> np.ndarray:
    """Round halves up, so that every median above 0 remains a jellyfish."""
    return np.floor(jclass + 0.5)


def iterate_jclass_groups(jclass: np.ndarray) -> Iterator[tuple[np.ndarray, str, str]]:
    """Yield the row indices, label and colour of each non-empty class, the unclassified first.

    A class that is too large to plot is sampled at random, and its label reports that.
    """
    levels = np.nan_to_num(round_jclass(jclass), nan=-1)
    for level, colour in enumerate((DEFAULT_COLOUR, *JCLASS_COLOURS), -1):
        rows = np.flatnonzero(levels == level)
        label = f"JClass {level}" if level >= 0 else "no JClass"
        if len(rows) > _MAX_POINTS_PER_CLASS:
            label += f" ({_MAX_POINTS_PER_CLASS:,} of {len(rows):,})"
            rows = np.random.default_rng(0).choice(rows, _MAX_POINTS_PER_CLASS, replace=False)
        if len(rows):
            yield rows, label, colour


def add_legend(axes: "Axes", **options: Any) -> None:
    """Add a legend if any artist has a label. Labels may be user input, so mathtext is off."""
    if axes.get_legend_handles_labels()[0]:
        for text in axes.legend(fontsize=8, **options).get_texts():
            text.set_parse_math(False)
