"""The physical quantities of a batch of galaxies, from their catalogue rows and redshifts."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from splusdist.core.bands import BANDS
from splusdist.core.derived_columns import COLOURS, COMPONENTS, REST_BANDS, DerivedFlag
from splusdist.core.extinction import EXTINCTION
from splusdist.core.flags import Flag
from splusdist.derived import masses
from splusdist.derived.distances import (
    PECULIAR_VELOCITY_REDSHIFT,
    DistanceTable,
    compute_distance_modulus,
)
from splusdist.derived.k_corrections import (
    MAG_PER_RELATIVE_FLUX,
    RestFramePhotometry,
    compute_rest_frame_photometry,
)
from splusdist.derived.reddening import select_reddening
from splusdist.stores.catalogue.schema import get_float_column
from splusdist.stores.run.derived import build_derived_schema

_BAND_QUANTITIES = ("flux", "flux_total", "bulge_fraction")
_RADIUS_COLUMNS = {"": "model_rhalf", **{f"{name}_": f"{name}_rhalf" for name in COMPONENTS}}
INPUT_COLUMNS = (
    *("id", "ebv", "flags"),
    *(f"{name}{err}_{band}" for name in _BAND_QUANTITIES for err in ("", "_err") for band in BANDS),
    *(name + err for name in _RADIUS_COLUMNS.values() for err in ("", "_err")),
)
_DEEP_BANDS = "rigz"
_MAX_TESTED_REDSHIFT = 0.2
_MIN_REFITTED_REDSHIFT_ERROR = 0.001  # a smaller one changes a K-correction by under 0.005
_MAX_REDSHIFT_STEP = 0.05
_KPC_PER_MPC_ARCSEC = 1000 * np.radians(1 / 3600)
_G, _I = REST_BANDS.index("g"), REST_BANDS.index("i")

ColumnArrays = dict[str, np.ndarray]


class _Fluxes(NamedTuple):
    """(n, band) dereddened nanomaggies."""

    values: np.ndarray
    errors: np.ndarray  # independent between bands
    relative_shared_error: np.ndarray  # (n,), of all bands alike


class _Geometry(NamedTuple):
    """What the distance contributes to each galaxy, and the effect of its 1σ errors."""

    distance_mpc: np.ndarray
    kpc_per_arcsec: np.ndarray
    relative_scale_error: np.ndarray
    peculiar_mag_error: np.ndarray
    modulus_shift: np.ndarray  # if the redshift were larger by its error


def compute_quantities(
    rows: pa.Table, redshifts: pa.Table, distance_table: DistanceTable, ebv: float | None
) -> pa.Table:
    """Return the rows of the table `derived`.

    Parameters
    ----------
    rows
        Those of `INPUT_COLUMNS` that the catalogue has.
    redshifts
        For each row, the columns that `match_redshifts` returns.
    distance_table
        The cosmology.
    ebv
        The E(B-V) that overrides the catalogue's.
    """
    z, z_err = get_float_column(redshifts, "redshift"), get_float_column(redshifts, "redshift_err")
    reddening = select_reddening(
        get_float_column(redshifts, "ebv"), ebv, get_float_column(rows, "ebv")
    )
    geometry = _compute_geometry(
        z, np.nan_to_num(z_err), get_float_column(redshifts, "distance"), distance_table
    )
    fluxes_by_prefix, has_total = _read_fluxes(rows, np.nan_to_num(reddening))
    photometry_by_prefix = {
        prefix: compute_rest_frame_photometry(z, fluxes.values, fluxes.errors)
        for prefix, fluxes in fluxes_by_prefix.items()
    }
    galaxy_photometry = photometry_by_prefix[""]
    mag_shifts = _compute_magnitude_shifts(z, z_err, fluxes_by_prefix[""], galaxy_photometry)
    mag_shifts -= geometry.modulus_shift[:, None]

    columns = {
        "luminosity_distance": geometry.distance_mpc,
        "kpc_per_arcsec": geometry.kpc_per_arcsec,
        "applied_ebv": reddening,
        "sed_chi2_per_band": galaxy_photometry.chi2_per_band,
    }
    for prefix, radius_column in _RADIUS_COLUMNS.items():
        component_columns = _compute_photometry_columns(
            photometry_by_prefix[prefix], fluxes_by_prefix[prefix], geometry, mag_shifts
        ) | _compute_size_columns(rows, radius_column, geometry)
        columns |= {prefix + name: values for name, values in component_columns.items()}
    flags = redshifts["flags"].to_numpy()
    catalogue_flags = np.nan_to_num(get_float_column(rows, "flags")).astype(int)
    is_on_bound = catalogue_flags & Flag.FIT_ON_BOUND.value > 0
    for flag, mask in (
        (DerivedFlag.NO_DISTANCE, np.isnan(geometry.distance_mpc)),
        (DerivedFlag.NO_K_CORRECTION, np.isnan(galaxy_photometry.chi2_per_band)),
        (DerivedFlag.NO_TOTAL, ~has_total),
        (DerivedFlag.NOT_DEREDDENED, np.isnan(reddening)),
        (DerivedFlag.FIT_ON_BOUND, is_on_bound),
        (DerivedFlag.HIGH_REDSHIFT, z > _MAX_TESTED_REDSHIFT),
    ):
        flags = flags | mask * int(flag)
    columns |= {"derived_flags": flags, "redshift": z, "redshift_err": z_err}
    arrays = {name: pa.array(values, from_pandas=True) for name, values in columns.items()}
    arrays |= {"id": rows["id"], "redshift_source": redshifts["redshift_source"]}
    schema = build_derived_schema()
    return pa.table({name: arrays[name] for name in schema.names}).cast(schema)


def _read_fluxes(rows: pa.Table, reddening: np.ndarray) -> tuple[dict[str, _Fluxes], np.ndarray]:
    """Return the fluxes of the galaxy and its components by column prefix, and which are totals.

    The Kron fluxes are scaled to the total in one deep band. Their shared aperture biases
    colours less than the totals do, and their errors are independent between bands.
    """

    def read_bands(quantity: str) -> np.ndarray:
        return np.column_stack([get_float_column(rows, f"{quantity}_{band}") for band in BANDS])

    kron, kron_errors, totals, total_errors = map(
        read_bands, ("flux", "flux_err", "flux_total", "flux_total_err")
    )
    has_ratio = (kron > 0) & (totals > 0)
    kron_if_valid, totals = np.where(has_ratio, [kron, totals], np.nan)
    total_factors = _select_deepest_band(totals / kron_if_valid)
    excess_variances = (total_errors / totals) ** 2 - (kron_errors / kron_if_valid) ** 2
    total_error = np.sqrt(np.fmax(_select_deepest_band(excess_variances), 0))
    factors = 10 ** (0.4 * np.outer(reddening, list(EXTINCTION.values())))
    factors *= np.nan_to_num(total_factors, nan=1)[:, None]
    values, errors = factors * kron, factors * kron_errors
    fluxes = {"": _Fluxes(values, errors, total_error)}
    bulge_fractions, fraction_errors = map(read_bands, ("bulge_fraction", "bulge_fraction_err"))
    for prefix, fractions in (("bulge_", bulge_fractions), ("disc_", 1 - bulge_fractions)):
        # The fractions' errors are correlated to an unknown degree, so they count as both kinds.
        relative_errors = fraction_errors / np.where(fractions > 0, fractions, np.nan)
        fluxes[prefix] = _Fluxes(
            values=fractions * values,
            errors=np.hypot(fractions * errors, fraction_errors * values),
            relative_shared_error=np.hypot(total_error, _select_deepest_band(relative_errors)),
        )
    return fluxes, np.isfinite(total_factors)


def _select_deepest_band(values: np.ndarray) -> np.ndarray:
    """Return each row of the (n, band) `values` in the first of `_DEEP_BANDS` that is not NaN."""
    values = values[:, [list(BANDS).index(band) for band in _DEEP_BANDS]]
    return values[np.arange(len(values)), np.isnan(values).argmin(1)]


def _compute_geometry(
    z: np.ndarray, z_err: np.ndarray, supplied_mpc: np.ndarray, distance_table: DistanceTable
) -> _Geometry:
    is_supplied = np.isfinite(supplied_mpc)
    distance_mpc = np.where(is_supplied, supplied_mpc, distance_table.compute_distances(z))
    log_slopes = np.where(is_supplied, 0, distance_table.compute_log_slopes(z))
    peculiar_error = log_slopes * PECULIAR_VELOCITY_REDSHIFT
    return _Geometry(
        distance_mpc=distance_mpc,
        kpc_per_arcsec=_KPC_PER_MPC_ARCSEC * distance_mpc / (1 + z) ** 2,
        relative_scale_error=np.hypot(peculiar_error, (log_slopes - 2 / (1 + z)) * z_err),
        peculiar_mag_error=2 * MAG_PER_RELATIVE_FLUX * peculiar_error,
        modulus_shift=2 * MAG_PER_RELATIVE_FLUX * log_slopes * z_err,
    )


def _compute_magnitude_shifts(
    z: np.ndarray, z_err: np.ndarray, fluxes: _Fluxes, photometry: RestFramePhotometry
) -> np.ndarray:
    """Return the (n, rest band) change of the K-corrected magnitudes if z rises by its error."""
    shifts = np.zeros_like(photometry.magnitudes)
    rows = np.flatnonzero(z_err >= _MIN_REFITTED_REDSHIFT_ERROR)
    # Downwards, since a band may be out of range above; upwards only near z = 0.
    steps = np.minimum(z_err[rows], _MAX_REDSHIFT_STEP)
    steps = np.where(z[rows] > steps, -steps, steps)
    shifted = compute_rest_frame_photometry(
        z[rows] + steps, fluxes.values[rows], fluxes.errors[rows]
    )
    differences = np.nan_to_num(shifted.magnitudes - photometry.magnitudes[rows])
    shifts[rows] = differences * (z_err[rows] / steps)[:, None]
    return shifts


def _compute_photometry_columns(
    photometry: RestFramePhotometry, fluxes: _Fluxes, geometry: _Geometry, mag_shifts: np.ndarray
) -> ColumnArrays:
    """Return absolute magnitudes, colours and masses. `mag_shifts` are due to the error of z."""
    abs_mags = photometry.magnitudes - compute_distance_modulus(geometry.distance_mpc)[:, None]
    shared_variance = (MAG_PER_RELATIVE_FLUX * fluxes.relative_shared_error) ** 2
    shared_variance += geometry.peculiar_mag_error**2
    covariances = photometry.covariances + shared_variance[:, None, None]
    covariances += mag_shifts[:, None] * mag_shifts[..., None]
    columns = {}
    for index, band in enumerate(REST_BANDS):
        columns[f"abs_mag_{band}"] = abs_mags[:, index]
        columns[f"abs_mag_err_{band}"] = np.sqrt(covariances[:, index, index])
    for bands in COLOURS:
        name, (blue, red) = "_".join(("colour", *bands)), map(REST_BANDS.index, bands)
        variance_sum = covariances[:, blue, blue] + covariances[:, red, red]
        columns[name] = abs_mags[:, blue] - abs_mags[:, red]
        columns[f"{name}_err"] = np.sqrt(variance_sum - 2 * covariances[:, blue, red])
    columns["log_mass"] = masses.compute_log_mass(columns["colour_g_i"], abs_mags[:, _I])
    columns["log_mass_err"] = masses.compute_log_mass_error(
        columns["colour_g_i_err"],
        columns["abs_mag_err_i"],
        covariance=covariances[:, _G, _I] - covariances[:, _I, _I],
    )
    return columns


def _compute_size_columns(rows: pa.Table, radius_column: str, geometry: _Geometry) -> ColumnArrays:
    radius_kpc = geometry.kpc_per_arcsec * get_float_column(rows, radius_column)
    error_kpc = geometry.kpc_per_arcsec * get_float_column(rows, f"{radius_column}_err")
    return {
        "rhalf_kpc": radius_kpc,
        "rhalf_kpc_err": np.hypot(error_kpc, radius_kpc * geometry.relative_scale_error),
    }
