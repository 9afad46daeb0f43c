"""Calibrations from H-alpha + [NII] flux to star formation rate, and from g - i to stellar mass.

`colour` is g - i, corrected for the Milky Way. Distances are luminosity distances.
"""

import numpy as np
from astropy import units

from splusdist.derived.distances import DISTANCE_LIMITS_MPC, DistanceTable, compute_distance_modulus
from splusdist.derived.masses import compute_log_mass
from splusdist.derived.reddening import EBV_LIMITS, select_reddening, validate_reddening
from splusdist.jellyfish.clusters import ClusterCoordinates
from splusdist.jellyfish.galaxies import JoinedGalaxies
from splusdist.jellyfish.transmission import TYPICAL_NII_RATIO

# Chabrier IMF over Salpeter IMF (Madau & Dickinson 2014).
CHABRIER_MASS_RATIO, CHABRIER_SFR_RATIO = 0.61, 0.63
_HALPHA_ATTENUATION_PER_EBV = 3.33  # A(H-alpha) / E(B-V) of the Calzetti law
_TYPICAL_LINE_FLUX = 1e-13  # erg/s/cm²


def compute_dust_correction(colour: np.ndarray) -> np.ndarray:
    """Return the factor that corrects H-alpha for internal dust (Vilella-Rojo et al. 2015)."""
    ebv = np.maximum(0.206 * np.maximum(colour, 0) ** 1.68 - 0.0457, 0)
    return 10 ** (0.4 * _HALPHA_ATTENUATION_PER_EBV * ebv)


def subtract_nii(flux: np.ndarray, colour: np.ndarray) -> np.ndarray:
    """Return H-alpha from a galaxy's integrated, dust-corrected H-alpha + [NII] `flux`.

    Fluxes are in erg/s/cm². The relation is that of Vilella-Rojo et al. (2015).
    """
    log_flux = np.log10(np.where(flux > 0, flux, np.nan))
    return 10 ** np.where(colour <= 0.5, 0.989 * log_flux - 0.193, 0.954 * log_flux - 0.753)


def estimate_nii_ratio(colour: np.ndarray) -> np.ndarray:
    """Return the [NII] / H-alpha that `subtract_nii` implies, or a typical one without `colour`."""
    ratio = _TYPICAL_LINE_FLUX / subtract_nii(np.array(_TYPICAL_LINE_FLUX), colour) - 1
    return np.where(np.isnan(colour), TYPICAL_NII_RATIO, ratio)


def compute_salpeter_sfr(halpha_flux: np.ndarray, distance_mpc: np.ndarray) -> np.ndarray:
    """Return the SFR in M☉/yr, from `halpha_flux` in erg/s/cm² (Kennicutt 1998)."""
    return 7.9e-42 * 4 * np.pi * (distance_mpc * units.Mpc.to("cm")) ** 2 * halpha_flux


def compute_chabrier_log_mass(
    colour: np.ndarray, mag_i: np.ndarray, distance_mpc: np.ndarray
) -> np.ndarray:
    """Return log(M / M☉), from `colour` and the apparent `mag_i`, without a K-correction."""
    return compute_log_mass(colour, mag_i - compute_distance_modulus(distance_mpc))


def resolve_distances(
    galaxies: JoinedGalaxies, coordinates: ClusterCoordinates
) -> tuple[np.ndarray, np.ndarray]:
    """Return each galaxy's distance in Mpc, and the name of its source.

    The order of precedence is the column `distance`, a member's cluster, then the redshift.
    """
    supplied_mpc = galaxies.read_numbers("distance", *DISTANCE_LIMITS_MPC)
    cosmological_mpc = DistanceTable().compute_distances(galaxies.read_redshifts())
    conditions = [np.isfinite(supplied_mpc), coordinates.is_member, np.isfinite(cosmological_mpc)]
    return (
        np.select(conditions, [supplied_mpc, coordinates.distance_mpc, cosmological_mpc], np.nan),
        np.select(conditions, ["supplied", "cluster", "cosmology"], ""),
    )


def resolve_reddening(
    galaxies: JoinedGalaxies, ebv: float | None, required_mask: np.ndarray
) -> np.ndarray:
    """Return the Milky Way's E(B-V): from a table's column `ebv`, else `ebv`, else the run.

    Raise InputError if a row of `required_mask` has no value.
    """
    validate_reddening(ebv)
    assert galaxies.run
    supplied_values: np.ndarray | float = np.nan
    if galaxies.has_user_column("ebv"):
        supplied_values = galaxies.read_numbers("ebv", *EBV_LIMITS)
    run_values = np.array(galaxies.run.rows(galaxies.ids, ["ebv"])["ebv"], float)
    values = select_reddening(supplied_values, ebv, run_values)
    if (missing_mask := required_mask & np.isnan(values)).any():
        message = "the Milky Way's E(B-V) is missing: add a column `ebv`, or pass --ebv"
        raise galaxies.make_row_error("ebv", int(missing_mask.argmax()), message)
    return values
