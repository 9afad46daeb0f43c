import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from astropy.io import fits
from astropy.wcs import WCS
from filelock import FileLock
from hypothesis import settings

from splusdist.cli.main import main
from splusdist.stores.cubes.cube import CubeInfo, open_cube
from splusdist.stores.cubes.writing import create_cube, list_shard_rows, write_image

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25)
settings.load_profile("seeded")

pytest_plugins = ["tests.s3", "tests.s3_proxy"]

REAL_DATA_DIRECTORY = Path(__file__).parents[2] / "shared" / "data"


@pytest.fixture(scope="session")
def real_data():
    """The directory of real images and tables, which is outside the checkout."""
    if not REAL_DATA_DIRECTORY.is_dir():
        pytest.skip("the real data (../shared/data) are not available")
    return REAL_DATA_DIRECTORY


@pytest.fixture(scope="session")
def finished_run(tmp_path_factory):
    """The output directory of `splusdist demo`, shared by all tests. Copy it before modifying it.

    Set SPLUSDIST_TEST_RUN to an existing demo output directory to skip the run.
    """
    if existing_run := os.environ.get("SPLUSDIST_TEST_RUN"):
        return Path(existing_run)
    base_directory = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:  # share one run among the xdist workers
        base_directory = base_directory.parent
    output_directory = base_directory / "finished-run"
    with FileLock(f"{output_directory}.lock"):
        if not (output_directory / "manifest.json").exists():
            subprocess.run(
                [sys.executable, "-m", "splusdist", "demo", "-o", output_directory], check=True
            )
    return output_directory


@pytest.fixture(scope="session")
def make_cube(tmp_path_factory):
    """A function that stores a (band, y, x) array as a cube; keywords override CubeInfo fields."""

    def store_cube(image, bands, exact=True, **overrides):
        wcs = WCS(naxis=2)
        wcs.wcs.ctype = ["RA---TAN", "DEC--TAN"]
        wcs.wcs.crval = [10.0, -1.0]
        wcs.wcs.cdelt = [-0.55 / 3600, 0.55 / 3600]
        info_fields = {"field": "TEST-0001", "wcs": wcs, "calibrated": True}
        band_defaults = {
            "zero_point": 22.5,
            "sky_sigma": 0.05,
            "psf_fwhm": 1.4,
            "psf_beta": 3.0,
            "gain": 300.0,
            "saturation": np.nan,
        }
        for name, default in band_defaults.items():
            value = overrides.pop(name, default)
            info_fields[name] = np.broadcast_to(value, len(bands)).astype(float)
        url = str(tmp_path_factory.mktemp("cube"))
        create_cube(
            url,
            CubeInfo(bands=tuple(bands), shape=image.shape[1:], **info_fields | overrides),
            exact,
        )
        for rows in list_shard_rows(image.shape[1]):
            write_image(url, rows, image[:, rows.start : rows.stop].astype(np.float32))
        return open_cube(url)

    return store_cube


@pytest.fixture(scope="session")
def write_fits():
    """A function that writes pixels with a survey-like header, compressed if the name ends in .fz.

    `origin` is the (y, x) of the first pixel in its field. A keyword set to None is omitted.
    """

    def write_fits_file(path, pixels, band="R", origin=(0, 0), **keywords):
        cards = {
            "CTYPE1": "RA---TAN",
            "CTYPE2": "DEC--TAN",
            "CRVAL1": 0.0,
            "CRVAL2": -0.7,
            "CRPIX1": 100.5 - origin[1],
            "CRPIX2": 100.5 - origin[0],
            "CD1_1": -0.55 / 3600,
            "CD2_2": 0.55 / 3600,
            "OBJECT": "STRIPE82_0001",
            "FILTER": band,
            "GAIN": 120.0,
            "SATURATE": 1600.0,
            "HIERARCH OAJ PRO FWHMMEAN": 1.4,
            "HIERARCH OAJ PRO FWHMBETA": 3.0,
        } | keywords
        header = fits.Header([card for card in cards.items() if card[1] is not None])
        path.parent.mkdir(parents=True, exist_ok=True)
        pixels = np.asarray(pixels, np.float32)
        if path.suffix == ".fz":
            hdu = fits.CompImageHDU(
                pixels, header, quantize_level=4, quantize_method=1, dither_seed=1
            )
        else:
            hdu = fits.PrimaryHDU(pixels, header)
        hdu.writeto(path, overwrite=True)
        return path

    return write_fits_file


@pytest.fixture
def command(capfd):
    """A function that runs the command line, and returns `.status`, `.out` and `.err`."""

    def run_command(*arguments):
        capfd.readouterr()
        status = main([str(argument) for argument in arguments])
        return SimpleNamespace(status=status, **capfd.readouterr()._asdict())

    return run_command
