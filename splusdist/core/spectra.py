"""Model fluxes in the twelve bands: an interpolated continuum plus rest-frame H-alpha."""

import numpy as np

from splusdist.core.bands import BANDS, NANOMAGGY_ZERO_POINT

# m - r of a typical star-forming and a typical passive galaxy. J0660 is interpolated from r and i.
_COLOURS = {
    "u": (1.55, 2.65),
    "j0378": (1.30, 2.25),
    "j0395": (1.00, 2.05),
    "j0410": (0.75, 1.70),
    "j0430": (0.62, 1.35),
    "g": (0.45, 0.90),
    "j0515": (0.28, 0.60),
    "r": (0.0, 0.0),
    "i": (-0.22, -0.43),
    "j0861": (-0.33, -0.65),
    "z": (-0.38, -0.72),
}
# From the filter curves (Vilella-Rojo et al. 2015): the wavelength at which each band samples a
# sloping continuum, in Angstrom, and the flux density that a unit of line flux adds, per Angstrom.
_WAVELENGTH = {"r": 6295.68, "j0660": 6614.31, "i": 7709.95}
_LINE_RESPONSE = {"r": 7.5655e-4, "j0660": 6.6096e-3}
_SPEED_OF_LIGHT = 2.99792458e18  # Angstrom/s
_AB_OFFSET = 48.6  # m_AB = -2.5 log10(f_nu) - 48.6, with f_nu in erg/s/cm²/Hz

HALPHA_WAVELENGTH = 6562.8
NII_LINES = {6548.1: 0.25, 6583.5: 0.75}  # the fraction of the doublet's flux, by wavelength
SII_LINES = {6716.4: 0.17, 6730.8: 0.12}  # relative to H-alpha, in a star-forming galaxy

Fluxes = dict[str, float]  # nanomaggies by band


def get_nanomaggy_flux_density(band: str) -> float:
    """Return one nanomaggy in erg/s/cm²/Angstrom, at the pivot wavelength of `band`."""
    density_per_hz = 10 ** (-0.4 * (NANOMAGGY_ZERO_POINT + _AB_OFFSET))
    return density_per_hz * _SPEED_OF_LIGHT / BANDS[band].pivot ** 2


def compute_spectrum(
    mag: float, redness: float, equivalent_width: float = 0.0
) -> tuple[Fluxes, float]:
    """Compute the band fluxes and the H-alpha flux of a model source.

    Parameters
    ----------
    mag
        AB magnitude in r, including the line.
    redness
        0 for the star-forming colours and 1 for the passive ones; other values extrapolate.
    equivalent_width
        Equivalent width of H-alpha, in Angstrom.

    Returns
    -------
    fluxes
        Nanomaggies by band, including the line.
    line_flux
        H-alpha flux in erg/s/cm².
    """
    density = {
        band: 10 ** (-0.4 * (blue + redness * (red - blue))) * get_nanomaggy_flux_density(band)
        for band, (blue, red) in _COLOURS.items()
    }
    density["j0660"] = float(
        np.interp(
            _WAVELENGTH["j0660"], [_WAVELENGTH["r"], _WAVELENGTH["i"]], [density["r"], density["i"]]
        )
    )
    line_flux = equivalent_width * density["j0660"]
    for band, response in _LINE_RESPONSE.items():
        density[band] += line_flux * response
    r_flux = 10 ** (-0.4 * (mag - NANOMAGGY_ZERO_POINT))
    scale = r_flux * get_nanomaggy_flux_density("r") / density["r"]
    fluxes = {band: scale * density[band] / get_nanomaggy_flux_density(band) for band in BANDS}
    return fluxes, scale * line_flux
