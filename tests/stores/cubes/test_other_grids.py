"""Bands on other grids, against a sky that is rendered analytically."""

import numpy as np
import pytest
from astropy.io import fits
from astropy.wcs import WCS
from scipy.ndimage import gaussian_filter

from splusdist.stores.cubes.cube import Box

STEP = 0.55 / 3600
SIGMA = 1.1  # pixels: seeing of 1.4″
STARS = [(40.3, 50.8), (130.5, 509.6), (90.0, 300.2)]  # x, y in r; one spans two shards


def simulate_noise(shape, seed=0):
    smooth = gaussian_filter(np.random.default_rng(seed).normal(size=shape), 0.45)
    return smooth / smooth.std()


def read_all_pixels(cube):
    return cube.read_window(Box(0, cube.shape[0], 0, cube.shape[1]))


def build_cd_cards(degrees, scale=1.0, flip=1):
    cos, sin = (
        np.cos(np.radians(degrees)) * STEP * scale,
        np.sin(np.radians(degrees)) * STEP * scale,
    )
    return {"CD1_1": -cos * flip, "CD1_2": sin, "CD2_1": sin * flip, "CD2_2": cos}


@pytest.mark.parametrize(
    "grid",
    [
        {"CRPIX1": 350.0, "CRPIX2": 100.0},
        {"CRPIX1": 350.3, "CRPIX2": 90.0, "CRVAL1": 359.999} | build_cd_cards(0.4),
        {"CRPIX1": 500.0, "CRPIX2": 350.0} | build_cd_cards(90, flip=-1),
        {"CRPIX1": 350.0, "CRPIX2": 100.0} | build_cd_cards(10, scale=0.8),
    ],
)
def test_resampling_preserves_flux_position_shape_and_noise(tmp_path, write_fits, ingest, grid):
    r_path = write_fits(tmp_path / "in/a_R.fits", simulate_noise((560, 170)))
    g_path = write_fits(tmp_path / "in/a_G.fits", np.zeros((700, 700)), "G", **grid)
    target_wcs, source_wcs = WCS(fits.getheader(r_path)), WCS(fits.getheader(g_path))
    x, y = target_wcs.world_to_pixel_values(
        *source_wcs.pixel_to_world_values(*np.indices((700, 700))[::-1])
    )
    area = abs(np.linalg.det(source_wcs.pixel_scale_matrix)) / STEP**2
    profile = sum(
        np.exp(-((x - star_x) ** 2 + (y - star_y) ** 2) / (2 * SIGMA**2))
        for star_x, star_y in STARS
    )
    depth = np.where(y > 400, 0.25, 1.0)
    image = 1e5 * area * profile / (2 * np.pi * SIGMA**2) + simulate_noise((700, 700), 1) / np.sqrt(
        depth
    )
    depth[(abs(x - 100) < 5) & (abs(y - 200) < 5)] = 0
    write_fits(g_path, image, "G", **grid)
    write_fits(tmp_path / "in/a_G_weight.fits", depth, "G", **grid)

    cube = ingest(tmp_path / "in", (22.5, 22.5))
    assert (cube.bands, cube.shape) == (("g", "r"), (560, 170))
    pixels, variance = read_all_pixels(cube)[0], cube.read_sky_variance(Box(0, 560, 0, 170))[0]
    for star_x, star_y in STARS:
        grid_y, grid_x = np.mgrid[
            round(star_y) - 6 : round(star_y) + 7, round(star_x) - 6 : round(star_x) + 7
        ]
        star = pixels[grid_y, grid_x] / 1e5
        assert star.sum() == pytest.approx(1, abs=0.002)
        assert [
            (star * (grid_x - star_x)).sum(),
            (star * (grid_y - star_y)).sum(),
        ] == pytest.approx([0, 0], abs=0.01)
        model = np.exp(-((grid_x - star_x) ** 2 + (grid_y - star_y) ** 2) / (2 * SIGMA**2))
        assert abs(star * 2 * np.pi * SIGMA**2 - model).max() < 0.01
    for sky in (np.s_[70:180], np.s_[410:495]):
        assert pixels[sky].var() == pytest.approx(variance[sky].mean(), rel=0.12)
    assert pixels[70:180].std() < cube.sky_sigma[0] < pixels[410:495].std()
    assert np.isnan(pixels[196:205, 96:105]).all() and np.isnan(pixels[40:]).sum() < 15**2
    np.testing.assert_array_equal(np.isnan(pixels), np.isnan(variance))
    assert (cube.gain[0], cube.saturation[0]) == pytest.approx((120, 1600 / area))


def test_integer_shift_changes_no_value(tmp_path, write_fits, ingest):
    field = simulate_noise((700, 100)).astype(np.float32)
    write_fits(tmp_path / "in/a_R.fits", field[20:620, 10:90], origin=(20, 10))
    write_fits(tmp_path / "in/a_G.fits", field[:500, 15:], "G", origin=(0.004, 15))
    g, r = read_all_pixels(ingest(tmp_path / "in", exact=True))
    np.testing.assert_array_equal(g[:480, 5:], r[:480, 5:])
    assert np.isnan(g[480:]).all() and np.isnan(g[:, :5]).all()
