"""Debian's SExtractor and PSFEx on the pixels of a cube, with splusdist's column names.

Thresholds, deblending and the background mesh are SExtractor's defaults. Sources are detected in
the inverse-variance mean of the bands. PSFEx models each measured band's PSF, SPREAD_MODEL rejects
the stars, and the galaxies are fitted with a Sérsic profile.
"""

import resource
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from astropy.io import fits

from benchmarks.real_sky.catalogues import Catalogue
from splusdist.stores.cubes.cube import Box

PEER_NAME = "SExtractor + PSFEx"
DATA_DIRECTORY = Path("/usr/share/source-extractor")
MIN_GALAXY_SPREAD = 0.005  # of SPREAD_MODEL
MAX_GALAXY_CLASS_STAR = 0.9  # used instead where there are no stars for PSFEx
DEFAULT_FWHM_ARCSEC = 1.2  # SExtractor's default; only CLASS_STAR uses it
PSFEX_OPTIONS = {
    "SAMPLE_FWHMRANGE": "1.5,10",  # the defaults reject both ends of a seeing gradient
    "SAMPLE_VARIABILITY": 0.5,
    "CHECKPLOT_TYPE": "NONE",
    "CHECKIMAGE_TYPE": "NONE",
    "WRITE_XML": "N",
}
_COMMON_COLUMNS = ["X_IMAGE", "Y_IMAGE", "MAG_AUTO", "FLAGS"]
_PSFEX_COLUMNS = ["VIGNET(35,35)", "FLUX_RADIUS", "FLUX_APER(1)", "FLUXERR_APER(1)"]
_PSFEX_COLUMNS += ["ELONGATION", "SNR_WIN"]
_SERSIC_COLUMNS = ["MAG_SPHEROID", "SPHEROID_SERSICN", "SPHEROID_REFF_IMAGE"]


def run_peers(ingested, mag_limit, fitted_bands="r"):
    """Return the Catalogue of an IngestedCube, with Sérsic fits in each of `fitted_bands`.

    With no `fitted_bands`, PSFEx is not run. `flags` is SExtractor's FLAGS.
    """
    cube, start = ingested.cube, _get_child_cpu_seconds()
    with tempfile.TemporaryDirectory() as directory:
        extractor = _Extractor(cube, Path(directory))
        if fitted_bands:
            sources = extractor.model_psf("r")
            sources = extractor.extract("r", ["SPREAD_MODEL"], _select(sources, mag_limit))
            galaxies = sources[sources["SPREAD_MODEL"] > MIN_GALAXY_SPREAD]
        else:
            sources = extractor.extract("r", ["CLASS_STAR"])
            galaxies = sources[sources["CLASS_STAR"] < MAX_GALAXY_CLASS_STAR]
        galaxies = _select(galaxies, mag_limit)
        rows = [_convert_row(galaxy) for galaxy in galaxies]
        for band in fitted_bands if rows else "":
            if band != "r":
                extractor.model_psf(band)
            for fit in extractor.extract(band, _SERSIC_COLUMNS, galaxies):
                rows[int(fit["VECTOR_ASSOC"])] |= _convert_fit(fit, band, cube.pixel_scale)
    return Catalogue(rows, _get_child_cpu_seconds() - start)


class _Extractor:
    """Runs both programs in `directory`, on FITS copies of the cube's bands."""

    def __init__(self, cube, directory):
        self.cube, self.directory = cube, directory
        pixels = np.nan_to_num(cube.read_window(Box(0, cube.shape[0], 0, cube.shape[1])))
        detection = np.average(pixels, axis=0, weights=cube.sky_sigma**-2).astype(np.float32)
        for name, image in zip(("detection", *cube.bands), (detection, *pixels), strict=True):
            fits.writeto(directory / f"{name}.fits", image)

    def model_psf(self, band):
        """Write the PSF model of `band`, and return all its sources."""
        sources = self.extract(band, _PSFEX_COLUMNS)
        self._run_program(["psfex", f"{band}.cat"], PSFEX_OPTIONS)
        return sources

    def extract(self, band, columns, selected_sources=None):
        """Return `columns` in `band`, for all sources or for those at `selected_sources`.

        In the second case, VECTOR_ASSOC is the index into `selected_sources`.
        """
        cube, index = self.cube, self.cube.bands.index(band)
        options = {
            "CATALOG_NAME": f"{band}.cat",
            "CATALOG_TYPE": "FITS_LDAC",
            "PARAMETERS_NAME": "columns.param",
            "FILTER_NAME": DATA_DIRECTORY / "default.conv",
            "STARNNW_NAME": DATA_DIRECTORY / "default.nnw",
            "PSF_NAME": f"{band}.psf",
            "MAG_ZEROPOINT": 22.5,
            "PIXEL_SCALE": cube.pixel_scale,
            "PHOT_APERTURES": 20,
            "SEEING_FWHM": np.nan_to_num(cube.psf_fwhm[index], nan=DEFAULT_FWHM_ARCSEC),
            "GAIN": np.nan_to_num(cube.gain[index]),
            "SATUR_LEVEL": np.nan_to_num(0.9 * cube.saturation[index], nan=50000),
        }
        if selected_sources is not None:  # model fits are slow, so limit them to these sources
            x, y = selected_sources["X_IMAGE"], selected_sources["Y_IMAGE"]
            np.savetxt(self.directory / "selected.txt", np.c_[x, y, range(len(x))], "%.3f")
            options |= {"ASSOC_NAME": "selected.txt", "ASSOC_PARAMS": "1,2", "ASSOC_DATA": 3}
            options |= {"ASSOC_RADIUS": 0.5, "ASSOC_TYPE": "NEAREST"}
            columns = [*columns, "VECTOR_ASSOC(1)"]
        (self.directory / "columns.param").write_text("\n".join([*_COMMON_COLUMNS, *columns, ""]))
        self._run_program(["source-extractor", f"detection.fits,{band}.fits"], options)
        return fits.getdata(self.directory / f"{band}.cat", "LDAC_OBJECTS", memmap=False)

    def _run_program(self, command, options):
        for name, value in (options | {"NTHREADS": 1, "VERBOSE_TYPE": "QUIET"}).items():
            command = [*command, f"-{name}", str(value)]
        process = subprocess.run(command, cwd=self.directory, capture_output=True, text=True)
        if process.returncode:
            raise RuntimeError(f"{command[0]} exited with {process.returncode}: {process.stderr}")


def _select(sources, mag_limit):
    return sources[sources["MAG_AUTO"] <= mag_limit]


def _convert_row(source):
    position = {"x": float(source["X_IMAGE"]) - 1, "y": float(source["Y_IMAGE"]) - 1}
    return position | {"mag_r": float(source["MAG_AUTO"]), "flags": int(source["FLAGS"])}


def _convert_fit(fit, band, pixel_scale):
    return {
        f"sersic_mag_{band}": float(fit["MAG_SPHEROID"]),
        f"sersic_n_{band}": float(fit["SPHEROID_SERSICN"]),
        f"sersic_rhalf_{band}": float(fit["SPHEROID_REFF_IMAGE"]) * pixel_scale,
    }


def _get_child_cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
