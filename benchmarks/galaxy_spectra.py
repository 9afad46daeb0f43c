"""Photometry of published galaxy spectra, computed by GalSim and not by this package."""

from pathlib import Path

import galsim
import numpy as np
from astropy.cosmology import FlatLambdaCDM

from splusdist.core.bands import BANDS, NANOMAGGY_ZERO_POINT
from splusdist.core.derived_columns import REST_BANDS
from splusdist.core.filters import compute_transmission

CWW_SPECTRA = [f"CWW_{name}_ext.sed" for name in ("E", "Sbc", "Scd", "Im")]  # GalSim ships them
COSMOLOGY = FlatLambdaCDM(H0=70, Om0=0.3)


def load_bandpasses(data_directory=None):
    """Return the survey's measured curves from `data_directory`, or else the package's fits."""
    bandpasses = {}
    for band in BANDS:
        if data_directory:
            name = {"u": "uJAVA"}.get(band, f"{band}SDSS" if len(band) == 1 else band.upper())
            path = Path(data_directory, "splus-tables", "filters", f"{name}.csv")
            wavelengths_nm, transmission, _ = np.loadtxt(path, delimiter=",").T
        else:
            wavelengths_nm = np.arange(300.0, 1120, 0.5)
            transmission = compute_transmission(band, 10 * wavelengths_nm)
        table = galsim.LookupTable(wavelengths_nm, transmission, interpolant="linear")
        bandpasses[band] = galsim.Bandpass(table, "nm").withZeropoint("AB")
    return bandpasses


def load_spectrum(path):
    """Load a text file of wavelength in Angstrom and f_λ."""
    return galsim.SED(str(path), wave_type="Angstrom", flux_type="flambda")


def observe_spectrum(spectrum, z, mag_r, bandpasses):
    """Return the nanomaggies in all bands, and the absolute magnitudes in the broad ones."""
    observed = spectrum.atRedshift(z).withMagnitude(mag_r, bandpasses["r"])
    mags = np.array([observed.calculateMagnitude(bandpasses[band]) for band in BANDS])
    # By definition, the integral of the observed f_λ is L / (4π D_L²).
    scale = observed(600 * (1 + z)) / spectrum(600)  # of photons per nm; each has less energy
    rest_mags = np.array([spectrum.calculateMagnitude(bandpasses[band]) for band in REST_BANDS])
    abs_mags = rest_mags - 2.5 * np.log10(scale) - COSMOLOGY.distmod(z).value
    return 10 ** (-0.4 * (mags - NANOMAGGY_ZERO_POINT)), abs_mags
