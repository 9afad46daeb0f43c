"""Synthetic r, J0660 and i photometry of redshifted emission lines on a power-law continuum.

Wavelengths are in Angstrom.
"""

import numpy as np

from splusdist.core.bands import BANDS, NANOMAGGY_ZERO_POINT
from splusdist.core.extinction import EXTINCTION
from splusdist.core.filters import compute_line_response
from splusdist.core.spectra import (
    HALPHA_WAVELENGTH,
    NII_LINES,
    SII_LINES,
    Fluxes,
    compute_spectrum,
    get_nanomaggy_flux_density,
)

_WAVELENGTHS = np.arange(5000.0, 9000.0, 2.0)
_LINE_BANDS = ("r", "j0660", "i")


def compute_observed_fluxes(
    mag: float, redness: float, equivalent_width: float, nii_ratio: float, z: float, ebv: float
) -> tuple[Fluxes, float]:
    """Compute the observed fluxes of a source. Lines contribute to r, J0660 and i only.

    Parameters
    ----------
    mag : float
        The observed r magnitude.
    redness : float
        As for `compute_spectrum`.
    equivalent_width : float
        Of H-alpha in the rest frame, in Angstrom.
    nii_ratio : float
        Both [NII] lines over H-alpha.
    z, ebv : float
        The redshift, and the Milky Way's E(B-V).

    Returns
    -------
    fluxes : dict
        In nanomaggies, by band.
    halpha : float
        In erg/s/cm².
    """
    fluxes = {
        band: flux * 10 ** (-0.4 * EXTINCTION[band] * ebv)
        for band, flux in compute_spectrum(mag, redness)[0].items()
    }
    r_density, i_density = (fluxes[band] * get_nanomaggy_flux_density(band) for band in "ri")
    r_pivot = BANDS["r"].pivot
    slope = np.log(i_density / r_density) / np.log(BANDS["i"].pivot / r_pivot)
    continuum = r_density * (_WAVELENGTHS / r_pivot) ** slope
    continuum_ratio = (HALPHA_WAVELENGTH * (1 + z) / r_pivot) ** slope
    halpha = equivalent_width * (1 + z) * r_density * continuum_ratio
    oiii_ratio = max(1.4 - 3 * nii_ratio, 0.1)  # [OIII] is strong where [NII] is weak
    lines = {
        4861.3: 0.3,  # H-beta
        4958.9: oiii_ratio / 3,
        5006.8: oiii_ratio,
        HALPHA_WAVELENGTH: 1.0,
        **{wavelength: nii_ratio * fraction for wavelength, fraction in NII_LINES.items()},
        **SII_LINES,
    }
    line_wavelengths, line_ratios = np.array(list(lines.items())).T
    for band in _LINE_BANDS:
        density = np.trapezoid(continuum * compute_line_response(band, _WAVELENGTHS), _WAVELENGTHS)
        density += halpha * line_ratios @ compute_line_response(band, line_wavelengths * (1 + z))
        fluxes[band] = density / get_nanomaggy_flux_density(band)
    scale = 10 ** (-0.4 * (mag - NANOMAGGY_ZERO_POINT)) / fluxes["r"]
    return {band: scale * flux for band, flux in fluxes.items()}, scale * halpha
