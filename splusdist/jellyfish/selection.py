"""The step `candidates`: H-alpha emitters, and a control sample matched in magnitude."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from splusdist.core.errors import InputError
from splusdist.core.halpha_flags import HalphaFlag
from splusdist.core.progress import Observer
from splusdist.core.settings import Settings
from splusdist.jellyfish.emission import measure_emission
from splusdist.jellyfish.galaxies import JoinedGalaxies, TableSource
from splusdist.jellyfish.halpha.measure import DETECTION_SIGMA
from splusdist.jellyfish.matching import match_pairs
from splusdist.jellyfish.plots.emitters import plot_selection
from splusdist.jellyfish.result import Result, build_nullable_booleans, build_table
from splusdist.jellyfish.transmission import REDSHIFT_RANGE, compute_line_transmission
from splusdist.kernels.image.three_filter import compute_equivalent_width

_MAX_CONTROL_SIGMA = 2.0
_MAGNITUDE_TOLERANCE = 0.25


def candidates(
    run: Any,
    tables: TableSource | Sequence[TableSource] = (),
    sigma: float = DETECTION_SIGMA,
    settings: Settings | None = None,
    observer: Observer | None = None,
) -> Result:
    """Measure the J0660 excess, and select the emitters and a control sample.

    Parameters
    ----------
    run : path, URL or Run
    tables : table or sequence of tables, optional
        The galaxies to measure, with `id` and optionally `z`; the whole run by default.
    sigma : float
        An emitter's minimum excess, within r90 or beyond it, in units of its error.
    settings, observer : optional
        Select the Dask cluster, and receive progress.

    Returns
    -------
    Result
        `selection` is "main" for an emitter and "control" for its match in r magnitude. It is null
        for a galaxy whose `z` shifts H-alpha out of the filter.
    """
    if not 0 < sigma < 1000:
        raise InputError(f"sigma is {sigma}, but must be a positive number")
    galaxies = JoinedGalaxies(tables, run)
    assert galaxies.run
    z = galaxies.read_redshifts()
    ra, dec = galaxies.read_positions()
    mag_r = galaxies.read_magnitudes("r")
    emission, faults = measure_emission(galaxies.run, galaxies.ids, settings, observer)
    disc_significance = emission["excess"] / emission["excess_err"]
    tail_significance = emission["tail_excess"] / emission["tail_excess_err"]
    continuum = emission["narrow"] - emission["excess"]
    continuum[~(continuum > 0)] = np.nan
    # An uncalibrated run is matched in instrumental magnitudes.
    matching_mag = -2.5 * np.log10(continuum) if np.isnan(mag_r).all() else mag_r

    significance = np.fmax(disc_significance, tail_significance)
    is_outside_filter = (z < REDSHIFT_RANGE[0]) | (z > REDSHIFT_RANGE[1])
    is_emitter = significance >= sigma
    is_main = is_emitter & ~is_outside_filter
    is_control_candidate = (significance < min(_MAX_CONTROL_SIGMA, sigma)) & ~is_outside_filter
    _, control_rows = match_pairs(
        np.where(is_main, matching_mag, np.nan),
        np.where(is_control_candidate, matching_mag, np.nan),
        _MAGNITUDE_TOLERANCE,
    )
    selection = np.full(len(galaxies), "", f"U{len('control')}")
    selection[is_main] = "main"
    selection[control_rows] = "control"
    is_three_filter = emission["halpha_flags"] & HalphaFlag.TWO_FILTERS == 0
    equivalent_width = compute_equivalent_width(emission["excess"], emission["narrow"])
    equivalent_width /= np.where(np.isnan(z) | is_outside_filter, 1, compute_line_transmission(z))
    table = build_table(
        id=galaxies.ids,
        ra=ra,
        dec=dec,
        mag_r=mag_r,
        excess=emission["excess"] / continuum,
        significance=disc_significance,
        tail_significance=tail_significance,
        equivalent_width=np.where(is_three_filter, equivalent_width, np.nan),
        emitter=build_nullable_booleans(is_emitter, np.isfinite(significance)),
        selection=selection,
        stripping=emission["stripping"],
        tail_pa=emission["tail_pa"],
        halpha_flags=emission["halpha_flags"] | is_outside_filter * int(HalphaFlag.OUTSIDE_FILTER),
    )
    summary = (
        f"{is_emitter.sum():,} of {len(table):,} galaxies have a J0660 excess of {sigma:g}σ "
        f"({np.isnan(significance).sum():,} could not be measured). "
        f"The main sample has {is_main.sum():,}, of which {len(control_rows):,} have a control "
        f"within {_MAGNITUDE_TOLERANCE} mag."
    )
    plots = {"": lambda: plot_selection(table, matching_mag)}
    return Result(table, plots, summary, source_urls=galaxies.source_urls, faults=faults)
