"""Plots of the emitter selection, the star formation rates and the spectra."""

from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from splusdist.core.bands import BANDS
from splusdist.jellyfish.plots.canvas import (
    DEFAULT_COLOUR,
    EMISSION_COLOUR,
    JCLASS_COLOURS,
    add_legend,
    create_figure,
)

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MAX_SPECTRA = 300
_STELLAR_FLUX_RATIO = 9  # within r90 over beyond it
_BACKGROUND_LABEL = "emitter at another redshift"
_SELECTION_COLOURS = {
    "others": JCLASS_COLOURS[0],
    _BACKGROUND_LABEL: JCLASS_COLOURS[3],
    "control": DEFAULT_COLOUR,
    "main": EMISSION_COLOUR,
}
_HISTOGRAM_STYLES = {"control": ("step", 2), "main": ("stepfilled", 1)}  # type and z-order


def plot_selection(table: pa.Table, mag: np.ndarray) -> "Figure":
    """Plot the table of `candidates`: the excess against `mag`, and each sample's histogram."""
    figure = create_figure(11, 4.4)
    scatter_axes, histogram_axes = figure.subplots(1, 2, width_ratios=(3, 2))
    labels, excess = np.array(table["selection"].fill_null("others")), np.array(table["excess"])
    bins = np.histogram_bin_edges(mag[np.isfinite(mag) & (labels != "others")], 12)
    labels[(labels == "others") & np.array(table["emitter"].fill_null(False))] = _BACKGROUND_LABEL
    for label, colour in _SELECTION_COLOURS.items():
        mask = (labels == label) & np.isfinite(mag)
        scatter_axes.plot(mag[mask], excess[mask], ".", color=colour, label=label)
        if label in _HISTOGRAM_STYLES:
            style, zorder = _HISTOGRAM_STYLES[label]
            histogram_axes.hist(
                mag[mask], bins, histtype=style, color=colour, label=label, zorder=zorder
            )
    x_label = "r (mag)" if table["mag_r"].null_count < len(table) else "r (uncalibrated mag)"
    scatter_axes.axhline(0, color="black", linewidth=0.5)
    scatter_axes.set_yscale("symlog", linthresh=0.1)
    scatter_axes.yaxis.set_major_formatter("{x:g}")
    scatter_axes.set(xlabel=x_label, ylabel="J0660 excess over the continuum")
    histogram_axes.set(xlabel=x_label, ylabel="galaxies")
    add_legend(scatter_axes)
    add_legend(histogram_axes)
    return figure


def plot_star_formation(table: pa.Table) -> "Figure":
    """Plot the table of `sfr`: SFR against mass, and the tail's SFR against the disc's."""
    figure = create_figure(11, 4.4)
    mass_axes, tail_axes = figure.subplots(1, 2)
    log_mass, sfr, sfr_err, sfr_limit, tail_sfr, tail_sfr_err = (
        np.array(table[name])
        for name in ("log_mass", "sfr", "sfr_err", "sfr_limit", "tail_sfr", "tail_sfr_err")
    )
    # A log axis cannot autoscale without data.
    if np.isnan(np.fmax(sfr, sfr_limit) + log_mass).all():
        mass_axes.set(xlim=(7, 11), ylim=(0.001, 1))
    if np.isnan(sfr).all():
        tail_axes.set(xlim=(0.01, 1), ylim=(0.001, 1))
    mass_axes.errorbar(
        log_mass, sfr, sfr_err, fmt=".", color=EMISSION_COLOUR, linewidth=0.7, label="detected"
    )
    mass_axes.plot(
        log_mass, sfr_limit, "v", color=JCLASS_COLOURS[0], markersize=4, label="3σ limit"
    )
    mass_axes.set(xlabel="log stellar mass (M☉)", ylabel="SFR within r90 (M☉/yr)", yscale="log")
    tail_axes.errorbar(
        sfr, tail_sfr, tail_sfr_err, sfr_err, ".", color=EMISSION_COLOUR, linewidth=0.7
    )
    tail_axes.set(xscale="log", yscale="log", xlabel="SFR within r90 (M☉/yr)")
    tail_axes.set(ylabel="SFR beyond r90 (M☉/yr)")
    sorted_sfr = np.sort(sfr)
    tail_axes.plot(
        sorted_sfr, sorted_sfr / _STELLAR_FLUX_RATIO, ":", color="grey", label="as the starlight"
    )
    for axis in (mass_axes.yaxis, tail_axes.xaxis, tail_axes.yaxis):
        axis.set_major_formatter("{x:g}")
        axis.set_minor_formatter(_format_minor_tick)
    add_legend(mass_axes)
    add_legend(tail_axes)
    return figure


def _format_minor_tick(value: float, _position: int) -> str:
    """Label only the ticks at 3 × 10ⁿ."""
    return f"{value:g}" if f"{value:e}".startswith("3") else ""


def plot_spectra(table: pa.Table) -> "Figure":
    """Plot the spectral energy distributions of the first rows of the table of `cigale`."""
    figure = create_figure(7, 4.4)
    axes = figure.subplots()
    if bands := [band for band in BANDS if f"splus.{band}" in table.column_names]:
        fluxes = np.array([table[f"splus.{band}"][:_MAX_SPECTRA] for band in bands])
        pivots = [BANDS[band].pivot for band in bands]
        axes.semilogy(pivots, fluxes, ".-", color=DEFAULT_COLOUR, alpha=0.3, linewidth=0.6)
    axes.set(xlabel="wavelength (Å)", ylabel="flux density (mJy)")
    return figure
