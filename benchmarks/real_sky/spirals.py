"""Real spirals, whose arms and knots must not become rows of their own."""

import csv
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from astropy.io import fits
from scipy.optimize import curve_fit

from benchmarks.real_sky.catalogues import describe_row, get_positions
from benchmarks.real_sky.cubes import ingest_images
from benchmarks.real_sky.drawing import write_image
from benchmarks.real_sky.peers import PEER_NAME
from benchmarks.scoring import print_score

PIXEL_SCALE = 0.396  # arcsec
GAIN = 900.0  # electrons per nanomaggy, typical of SDSS's r
BETA = 3.0
MAG_LIMIT = 20.0
MAX_FAILURE_COUNT = 2
# In half-light radii of the published disc: the offset of the galaxy's row from the centre of the
# stamp, and the radius within which another row counts as a fragment.
MAX_CENTRE_OFFSET, DISC_RADIUS = 0.5, 2.5


def score_spirals(options, tools):
    directory = options.data / "sdss-bulge-disc"
    with open(directory / "published.csv") as file:
        spirals = list(csv.DictReader(file))[: options.count]
    for name, run_tool in tools.items():
        if name == PEER_NAME:  # the stamps' stars are masked, so PSFEx has no input
            run_tool = partial(run_tool, fitted_bands="")
        failures, cpu_seconds = [], 0.0
        for spiral in spirals:
            with tempfile.TemporaryDirectory() as temporary_directory:
                ingested = ingest_spiral(directory / f"{spiral['id']}.fits", temporary_directory)
                catalogue = run_tool(ingested, MAG_LIMIT)
            cpu_seconds += catalogue.cpu_seconds
            centre = (np.array(ingested.cube.shape[::-1]) - 1) / 2
            offsets = np.hypot(*(get_positions(catalogue.rows) - centre).T) * PIXEL_SCALE
            offsets /= float(spiral["disc_rhalf"])
            rows = [catalogue.rows[index] for index in np.flatnonzero(offsets < DISC_RADIUS)]
            if len(rows) != 1 or offsets.min() > MAX_CENTRE_OFFSET:
                descriptions = "; ".join(describe_row(row, name) for row in rows) or "no row"
                failures.append(f"    {spiral['id']}, centre {centre[0]:.0f}: {descriptions}")
        print(f"sdss-bulge-disc, {len(spirals)} spirals: {name}")
        whole_count, low = len(spirals) - len(failures), len(spirals) - MAX_FAILURE_COUNT
        print_score("spirals that are one row", whole_count, low, format_spec=".0f")
        for failure in failures:
            print(failure)
        print_score("CPU seconds", cpu_seconds, format_spec=".1f")


def ingest_spiral(path, output_directory):
    """Return the IngestedCube of a stamp, with NaN where it is masked and its PSF's seeing."""
    with fits.open(path) as hdus:
        image = np.where(hdus["MASK"].data, np.float32(np.nan), hdus[0].data)
        fwhm = _fit_fwhm_px(hdus["PSF"].data) * PIXEL_SCALE
    image_directory = Path(output_directory, "images")
    cards = {"GAIN": GAIN, "FWHMMEAN": fwhm, "FWHMBETA": BETA}
    write_image(image_directory, image, "r", PIXEL_SCALE, cards)
    return ingest_images([image_directory], Path(output_directory, "cube"))


def _fit_fwhm_px(psf):
    def compute_moffat(pixels, amplitude, y, x, fwhm):
        radii = np.hypot(pixels[0] - y, pixels[1] - x)
        return amplitude * (1 + (2 ** (1 / BETA) - 1) * (2 * radii / fwhm) ** 2) ** -BETA

    initial = psf.max(), *np.unravel_index(psf.argmax(), psf.shape), 3.0
    pixels = np.indices(psf.shape).reshape(2, -1)
    return abs(curve_fit(compute_moffat, pixels, psf.ravel(), initial)[0][-1])
