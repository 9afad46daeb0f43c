"""iDR6's models, stamps that splusdata has calibrated, and S-Cubes' cubes."""

import json
import shutil

import astropy.units as u
import numpy as np
import pytest
from astropy.io import fits
from astropy.table import Table
from astropy.wcs import WCS
from scipy.interpolate import RegularGridInterpolator

from splusdist.core.errors import InputError
from splusdist.core.settings import Settings
from splusdist.inputs.discovery import find_files
from splusdist.inputs.patches import group_images
from splusdist.inputs.sources import open_source
from splusdist.pipeline.plan import make_plan
from splusdist.stores.cubes.cube import Box

SHAPE, FULL_BOX = (200, 200), Box(0, 200, 0, 200)
Y, X = np.indices(SHAPE)
COUNTS = (
    np.random.default_rng(0).normal(0, 0.2, SHAPE) + 60 / (1 + np.hypot(X - 90, Y - 99) / 6) ** 3
)
WEIGHTS = np.where(X < 150, 25.0, -12.0) * np.where(Y < 8, 0.001, 1)
OFFSETS = np.random.default_rng(1).uniform(-0.05, 0.05, (4, 3))
RA, DEC = np.array([-0.15, -0.05, 0.05, 0.15]), np.array([-0.8, -0.7, -0.6])
MODEL = {"global_median": 23.5, "grid": OFFSETS.tolist(), "dec_centers": DEC.tolist()}
RANGES = {"ra_min": -0.1, "ra_max": 0.1, "bins": 3, "padding": 1}


@pytest.mark.parametrize(
    "axis",
    [
        {"ra_centers": RA.tolist()},
        {"ra_centers": (RA % 360).tolist()},
        {"ra_centers": RA[1:3].tolist()} | RANGES,
    ],
)
def test_idr6_grid_calibrates_each_pixel_across_ra_zero(tmp_path, write_fits, ingest, axis):
    path = write_fits(tmp_path / "in/STRIPE82-0001_F660.fits", COUNTS, "F660")
    (tmp_path / "in/STRIPE82_0001_J0660_zp.json").write_text(json.dumps(MODEL | axis))
    ra, dec = WCS(fits.getheader(path)).pixel_to_world_values(X, Y)
    zero_points = 23.5 + RegularGridInterpolator((RA, DEC), OFFSETS)(((ra + 180) % 360 - 180, dec))
    cube = ingest(tmp_path / "in", tmp_path / "in", exact=True)
    assert np.ptp(zero_points) > 0.01
    np.testing.assert_allclose(
        cube.read_window(FULL_BOX)[0], COUNTS * 10 ** (9 - 0.4 * zero_points), rtol=2e-3
    )
    assert cube.zero_point[0] == pytest.approx(zero_points[100, 100], abs=1e-3)


def test_cube_key_depends_on_model_values_not_path(tmp_path, write_fits):
    image = write_fits(tmp_path / "a_R.fits", COUNTS)

    def get_cube_path(directory, **changes):
        (tmp_path / directory).mkdir()
        model = MODEL | {"ra_centers": RA.tolist()} | changes
        (tmp_path / directory / "STRIPE82-0001_R_zp").write_text(json.dumps(model))
        return (
            make_plan([image], Settings(zero_points=str(tmp_path / directory))).jobs[0].record.cube
        )

    assert (
        get_cube_path("a")
        == get_cube_path("b")
        != get_cube_path("c", grid=(-OFFSETS).tolist())
        != get_cube_path("d", grid=[])
    )
    for directory, (changes, message) in enumerate(
        [
            ({"ra_centers": (RA + 5).tolist()}, "another part of the sky"),
            ({"global_median": 0}, "not an AB zero point"),
            ({"grid": (OFFSETS + 23).tolist()}, "has an offset of 23"),
            ({"ra_centers": []}, "it has no 'ra_min'"),
            ({"grid": [1, 2]}, "not a zero-point model"),
        ]
    ):
        with pytest.raises(InputError, match=f"STRIPE82-0001_R_zp .*{message}"):
            get_cube_path(str(directory), **changes)


def assert_matches_raw(cube, band, raw):
    """Assert that `band` has the pixels, variance and gain of the raw stamp and its weights."""
    pixels, variance, gain = raw
    np.testing.assert_allclose(cube.read_window(FULL_BOX)[band], pixels, rtol=1e-3)
    np.testing.assert_allclose(cube.read_sky_variance(FULL_BOX)[band], variance, rtol=0.1)
    assert cube.gain[band] == pytest.approx(gain, rel=0.02)


@pytest.fixture
def raw(tmp_path, write_fits, ingest):
    write_fits(tmp_path / "raw/a_R.fits", COUNTS)
    write_fits(tmp_path / "raw/a_R_weight.fits", WEIGHTS)
    cube = ingest(tmp_path / "raw", (23.5,), exact=True)
    assert np.isnan(cube.read_window(FULL_BOX)).sum() == 8 * 200
    return cube.read_window(FULL_BOX)[0], cube.read_sky_variance(FULL_BOX)[0], cube.gain[0]


@pytest.mark.parametrize("median", [23.5, None])
def test_calibrated_stamp_matches_raw_stamp(tmp_path, write_fits, ingest, raw, median):
    factor = 10 ** (-0.4 * 23.5)
    path = write_fits(tmp_path / "in/a_R.fits", COUNTS * factor, ZPCALIB=True, ZPCMED=median)
    if not median:
        fits.append(path, np.full(SHAPE, factor), fits.Header({"EXTNAME": "ZP_FACTOR"}))
    shutil.copy(tmp_path / "raw/a_R_weight.fits", tmp_path / "in")
    cube = ingest(tmp_path / "in", "headers", exact=True)
    assert_matches_raw(cube, 0, raw)
    assert cube.saturation[0] == pytest.approx(1600 * factor * 1e9)


@pytest.mark.parametrize(("unit", "mag"), [("Jy/pixel", 8.9), ("mJy", 16.4), ("nJy", 31.4)])
def test_converted_pixels_ignore_gain_and_saturation_in_counts(
    tmp_path, write_fits, ingest, unit, mag
):
    write_fits(tmp_path / "in/a_R.fits", COUNTS * 10 ** (0.4 * (mag - 22.5)), BUNIT=unit)
    cube = ingest(tmp_path / "in", "headers", exact=True)
    np.testing.assert_allclose(cube.read_window(FULL_BOX)[0], COUNTS, rtol=1e-5)
    assert np.isnan([cube.gain, cube.saturation]).all()


@pytest.mark.parametrize("unit", ["erg/s/cm2/A", "MJy/sr", "Jy/beam", "mag/arcsec2"])
def test_unsupported_physical_unit_is_rejected(tmp_path, write_fits, unit):
    with pytest.raises(InputError, match=rf"a_R\.fits is in {unit}"):
        make_plan([write_fits(tmp_path / "a_R.fits", COUNTS, BUNIT=unit, MAGZP=23)], Settings())


def test_compressed_s_cube_is_rejected(tmp_path):
    cards = fits.Header({"BUNIT": "erg/s/cm2/A"})
    fits.CompImageHDU(np.stack([COUNTS] * 3), cards, name="DATA").writeto(tmp_path / "a_cube.fz")
    with pytest.raises(InputError, match="unpack it first"):
        make_plan([tmp_path / "a_cube.fz"], Settings())


def write_s_cube(path, header, scale, wavelength_column):
    """Write a cube as S-Cubes does, but with astropy's conversion from AB magnitudes."""
    pivots = np.array([4758.5, 6251.8, 6613.9]) * u.AA
    unit = u.erg / u.s / u.cm / u.cm / u.AA
    factors = (23.5 * u.ABmag).to(unit, u.spectral_density(pivots)).value[:, None, None] * 1e19
    errors = np.sqrt(1 / abs(WEIGHTS) + abs(COUNTS) / 120)
    cards = fits.Header({"TILE": "STRIPE82-0001", "OBJECT": "NGC 1"})
    cards.update(WCS(header).sub([1, 2, 0]).to_header())
    hdus = [fits.PrimaryHDU(header=cards)]
    for name, values in (("DATA", COUNTS), ("ERRORS", errors)):
        hdus.append(fits.ImageHDU(values * factors, cards, name=name))
        hdus[-1].header.update(BSCALE=scale, BZERO=0, BUNIT=f"{unit}")
    hdus.append(fits.ImageHDU(3 * (WEIGHTS < 0), name="WEIMASK"))
    table = {"FILTER": ["G", "R", "F660"], wavelength_column: pivots, "PSFFWHM": [1.6, 1.3, 1.1]}
    hdus.append(fits.BinTableHDU(Table(table), name="METADATA"))
    fits.HDUList(hdus).writeto(path)


@pytest.mark.parametrize(("scale", "column"), [(1e-19, "PIVOTWAVE"), (1e19, "WAVE_EFF")])
def test_s_cube_matches_its_source_stamps(tmp_path, ingest, raw, scale, column):
    path = tmp_path / "raw/NGC1_cube.fits"
    write_s_cube(path, fits.getheader(tmp_path / "raw/a_R.fits"), scale, column)
    cube = ingest(path, "headers", exact=True)
    assert (cube.field, cube.bands) == ("STRIPE82-0001", ("g", "r", "j0660"))
    assert cube.psf_fwhm.tolist() == [1.6, 1.3, 1.1]
    for band in range(3):
        assert_matches_raw(cube, band, raw)
    cube_with_stamp = ingest(tmp_path / "raw", (20.0, 20.0, 20.0))
    assert cube_with_stamp.psf_fwhm.tolist() == [1.6, 1.4, 1.1]


def read_noise(path):
    """Return the median sky variance and the gain of the first band."""
    (patch,) = group_images(find_files([path])).patches
    source = open_source(patch.images[0], None)
    return np.nanmedian(source.read_rows(range(SHAPE[0]))[1]), source.gain


def test_s_cube_with_errors_in_another_unit_is_rescaled(tmp_path, write_fits):
    path = tmp_path / "NGC1_cube.fits"
    write_s_cube(path, fits.getheader(write_fits(tmp_path / "a.fits", COUNTS)), 1e-19, "PIVOTWAVE")
    expected = read_noise(path)
    with fits.open(path, mode="update", do_not_scale_image_data=True) as hdus:
        hdus["ERRORS"].data *= 10
    assert read_noise(path) == pytest.approx(expected, rel=0.3)
