"""The step `sfr`: H-alpha fluxes, star formation rates and stellar masses."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from splusdist.core.errors import InputError
from splusdist.core.extinction import EXTINCTION
from splusdist.core.halpha_flags import HalphaFlag
from splusdist.core.progress import Observer
from splusdist.core.settings import Settings
from splusdist.derived.masses import compute_log_mass_error
from splusdist.jellyfish import calibrations
from splusdist.jellyfish.clusters import compute_cluster_coordinates
from splusdist.jellyfish.emission import ColumnArrays, measure_emission
from splusdist.jellyfish.galaxies import REDSHIFT_COLUMNS, JoinedGalaxies, TableSource
from splusdist.jellyfish.halpha.measure import DETECTION_SIGMA
from splusdist.jellyfish.maps import MapDirectory
from splusdist.jellyfish.plots.emitters import plot_star_formation
from splusdist.jellyfish.plots.galleries import plot_line_maps
from splusdist.jellyfish.result import Result, build_table
from splusdist.jellyfish.sed_fitting import read_cigale_masses
from splusdist.jellyfish.transmission import (
    REDSHIFT_RANGE,
    compute_line_transmission,
    compute_transmission_error,
)
from splusdist.kernels.image.three_filter import LINE_FLUX, NARROW_BAND

_IMFS = ("salpeter", "chabrier")
# Up to these limits, the observed g and i approximate the rest-frame magnitudes.
_MAX_MASS_REDSHIFT, _MAX_MASS_DISTANCE_MPC = 0.03, 130
# The error of the transmission on J0660's plateau: its ripple, and the scatter of [SII].
_RELATIVE_LINE_ERROR = 0.03


def sfr(
    run: Any,
    tables: TableSource | Sequence[TableSource],
    cluster: str | None = None,
    clusters: TableSource | None = None,
    ebv: float | None = None,
    imf: str = "salpeter",
    cigale: TableSource | None = None,
    maps: object = None,
    settings: Settings | None = None,
    observer: Observer | None = None,
) -> Result:
    """Measure H-alpha fluxes, star formation rates and stellar masses.

    The flux within r90 is corrected for the filter's transmission, the Milky Way, internal dust,
    then [NII]. The tail's flux is multiplied by the same factor.

    Parameters
    ----------
    run : path, URL or Run
    tables : table or sequence of tables
        With `id` and `z`, and optionally `distance` (Mpc) and `ebv`.
    cluster, clusters : optional
        As for `environment`. Members are assigned their cluster's distance.
    ebv : float, optional
        The Milky Way's E(B-V), for galaxies without a value in `tables`.
    imf : {"salpeter", "chabrier"}
        The initial mass function of both SFRs and masses.
    cigale : table, optional
        CIGALE's results, whose masses replace those from g - i.
    maps : path or URL, optional
        A directory for the FITS map of each detection. An earlier call's maps are removed.
    settings, observer : optional
        Select the Dask cluster, and receive progress.

    Returns
    -------
    Result
        Fluxes are in erg/s/cm², SFRs in M☉/yr, and `log_mass` is log(M / M☉).
    """
    if imf not in _IMFS:
        raise InputError(f"imf is {imf!r}, but must be {' or '.join(_IMFS)}")
    galaxies = JoinedGalaxies(tables, run, required_columns=[REDSHIFT_COLUMNS])
    assert galaxies.run
    z = galaxies.read_redshifts()
    coordinates = compute_cluster_coordinates(galaxies, cluster, clusters)
    distance_mpc, distance_source = calibrations.resolve_distances(galaxies, coordinates)
    is_in_filter = (REDSHIFT_RANGE[0] <= z) & (z <= REDSHIFT_RANGE[1])
    is_outside_filter = ~is_in_filter & np.isfinite(z)
    is_nearby = np.isfinite(distance_mpc) & np.where(
        np.isnan(z), distance_mpc < _MAX_MASS_DISTANCE_MPC, z <= _MAX_MASS_REDSHIFT
    )
    reddening = calibrations.resolve_reddening(galaxies, ebv, is_in_filter | is_nearby)
    mag_g, mag_i = (galaxies.read_magnitudes(band) - EXTINCTION[band] * reddening for band in "gi")
    mag_err_g, mag_err_i = (galaxies.read_numbers(f"mag_err_{band}") for band in "gi")
    colour, colour_err = mag_g - mag_i, np.hypot(mag_err_g, mag_err_i)

    if cigale is None:
        mass_source = "g-i"
        total_factors = galaxies.read_total_factors("i", "mag_i")
        has_total = np.isfinite(total_factors)
        total_mag = mag_i - 2.5 * np.log10(np.where(has_total, total_factors, 1))
        total_mag_err = np.where(has_total, galaxies.read_numbers("mag_total_err_i"), mag_err_i)
        log_mass = calibrations.compute_chabrier_log_mass(colour, total_mag, distance_mpc)
        log_mass = np.where(is_nearby, log_mass, np.nan)
        # The total's error is correlated with that of the Kron magnitude in i.
        log_mass_err = compute_log_mass_error(colour_err, total_mag_err, -mag_err_i * total_mag_err)
    else:
        mass_source = "cigale"
        log_mass, log_mass_err = read_cigale_masses(cigale, galaxies)
    sfr_per_flux = calibrations.compute_salpeter_sfr(np.ones(len(z)), distance_mpc)
    if imf == "salpeter":
        log_mass = log_mass - np.log10(calibrations.CHABRIER_MASS_RATIO)
    else:
        sfr_per_flux *= calibrations.CHABRIER_SFR_RATIO

    line_z, nii_ratio = np.where(is_in_filter, z, np.nan), calibrations.estimate_nii_ratio(colour)
    transmission = compute_line_transmission(line_z, nii_ratio)
    transmission_by_id = dict(zip(galaxies.ids, transmission.tolist(), strict=True))
    map_directory = None if maps is None else MapDirectory(str(maps), transmission_by_id)
    on_map = map_directory.write_map if map_directory else None
    emission, faults = measure_emission(
        galaxies.run, galaxies.ids, settings, observer, is_in_filter, on_map
    )
    relative_line_error = np.hypot(
        _RELATIVE_LINE_ERROR, compute_transmission_error(line_z, nii_ratio)
    )
    flux_columns = _compute_flux_columns(
        emission, transmission, relative_line_error, reddening, colour, colour_err, sfr_per_flux
    )
    flags = emission["halpha_flags"]
    for flag, mask in (
        (HalphaFlag.NO_REDSHIFT, np.isnan(z)),
        (HalphaFlag.OUTSIDE_FILTER, is_outside_filter),
        (HalphaFlag.NOT_DETECTED, emission["excess"] <= DETECTION_SIGMA * emission["excess_err"]),
        (HalphaFlag.NO_COLOUR, is_in_filter & np.isnan(colour)),
        (HalphaFlag.NO_DISTANCE, is_in_filter & np.isnan(distance_mpc)),
    ):
        flags = flags | mask * int(flag)
    has_mass = np.isfinite(log_mass)
    table = build_table(
        id=galaxies.ids,
        z=z,
        distance=distance_mpc,
        distance_source=distance_source,
        ebv=reddening,
        r90=galaxies.read_numbers("r90_ellip_r"),
        transmission=transmission,
        **flux_columns,
        log_mass=log_mass,
        log_mass_err=np.where(has_mass, log_mass_err, np.nan),
        mass_source=np.where(has_mass, mass_source, ""),
        imf=np.full(len(z), imf),
        halpha_flags=flags,
    )
    summary = (
        f"{np.isfinite(flux_columns['sfr']).sum():,} of {len(z):,} galaxies have an SFR, and "
        f"{has_mass.sum():,} a mass ({imf.title()} IMF). {np.isnan(z).sum():,} have no redshift, "
        f"and {is_outside_filter.sum():,} have H-alpha outside the filter."
    )
    plots = {"": lambda: plot_star_formation(table)}
    if map_directory:
        map_directory.remove_stale_maps()
        if plotted_maps := map_directory.most_stripped_maps:
            plots["maps"] = lambda: plot_line_maps(plotted_maps)
            summary += f" The maps are in {maps}"
    return Result(
        table,
        plots,
        summary,
        source_urls=(*galaxies.source_urls, str(clusters), str(cigale)),
        faults=faults,
        optional_outputs=("maps.png",) if map_directory else (),
    )


def _compute_flux_columns(
    emission: ColumnArrays,
    transmission: np.ndarray,
    relative_line_error: np.ndarray,
    reddening: np.ndarray,
    colour: np.ndarray,
    colour_err: np.ndarray,
    sfr_per_flux: np.ndarray,
) -> ColumnArrays:
    """Return the fluxes and SFRs of the disc, the tail and both.

    Errors include the pixels, sky, zero points, filter and colour, but not the relations' scatter.
    """
    is_two_filter = emission["halpha_flags"] & HalphaFlag.TWO_FILTERS
    flux_scale = np.where(is_two_filter, np.nan, LINE_FLUX / transmission)
    milky_way_correction = 10 ** (0.4 * EXTINCTION[NARROW_BAND] * reddening)
    dust_correction = milky_way_correction * calibrations.compute_dust_correction(colour)
    max_correction = calibrations.compute_dust_correction(colour + colour_err)
    min_correction = calibrations.compute_dust_correction(colour - colour_err)
    relative_dust_error = np.log(max_correction / min_correction) / 2
    flux_or_limit = flux_scale * np.maximum(
        emission["excess"], DETECTION_SIGMA * emission["excess_err"]
    )
    correction = calibrations.subtract_nii(flux_or_limit * dust_correction, colour) / flux_or_limit

    columns: ColumnArrays = {}
    for prefix in ("", "tail_", "total_"):
        flux = flux_scale * emission[f"{prefix}excess"]
        excess_err = flux_scale * emission[f"{prefix}excess_err"]
        flux_err = np.hypot(excess_err, relative_line_error * flux)
        is_detected = flux > DETECTION_SIGMA * excess_err
        halpha = np.where(is_detected, correction * flux, np.nan)
        halpha_err = correction * np.hypot(flux_err, relative_dust_error * flux)
        halpha_err = np.where(is_detected, halpha_err, np.nan)
        columns |= {
            f"{prefix}halpha_nii_flux": flux,
            f"{prefix}halpha_nii_flux_err": flux_err,
            f"{prefix}halpha_flux": halpha,
            f"{prefix}halpha_flux_err": halpha_err,
            f"{prefix}sfr": halpha * sfr_per_flux,
            f"{prefix}sfr_err": halpha_err * sfr_per_flux,
        }
        if not prefix:
            sfr_limit = correction * flux_or_limit * sfr_per_flux
            columns["sfr_limit"] = np.where(is_detected, np.nan, sfr_limit)
    return columns
