import numpy as np
import pytest
from astropy.wcs import WCS
from scipy.ndimage import center_of_mass

from splusdist.rendering.colour import (
    UNEXPOSED_COLOUR,
    compute_sky_axes,
    orient_north_up,
    render_colour_image,
)


def make_gaussian(x, y, size_px=65):
    rows, columns = np.mgrid[:size_px, :size_px]
    return np.exp(-((columns - x) ** 2 + (rows - y) ** 2) / 8)


def make_stamp(*fluxes):
    noise = np.random.default_rng(0).normal(size=(len(fluxes), 65, 65))
    return noise + np.array(fluxes)[:, None, None] * make_gaussian(32, 32)


@pytest.mark.parametrize("bands", [("g", "r", "i"), ("u", "j0660", "z"), ("g", "r"), ("z", "g")])
def test_source_colour_is_preserved_for_any_bands(bands):
    wavelength_rank = np.argsort(
        np.argsort([["u", "g", "r", "j0660", "i", "z"].index(band) for band in bands])
    )
    red = render_colour_image(make_stamp(*30 * 4.0**wavelength_rank), bands)[32, 35].astype(int)
    blue = render_colour_image(make_stamp(*200 / 4.0**wavelength_rank), bands)[32, 35].astype(int)
    assert red[0] > red[2] + 30 and blue[2] > blue[0] + 30


def test_blank_band_is_substituted_and_unit_has_no_effect():
    pixels = make_stamp(50, 80, 90, 100)
    expected = render_colour_image(pixels[[0, 1, 3]], ("g", "r", "z"))
    pixels[2] = np.nan
    actual = render_colour_image(1024 * pixels, ("g", "r", "i", "z"))
    np.testing.assert_allclose(actual, expected, atol=1)
    assert np.ptp(render_colour_image(pixels[:1], ["r"]), axis=-1).max() == 0


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("size_px", [1, 2, 9])
def test_empty_stamp_renders_as_uniform_image(size_px):
    assert (
        render_colour_image(np.full((3, size_px, size_px), np.nan), "gri") == UNEXPOSED_COLOUR
    ).all()
    assert render_colour_image(np.zeros((3, size_px, size_px)), "gri").max() < 20


@pytest.mark.parametrize("angle", [0, 90, 180, 270, 33, 200])
@pytest.mark.parametrize("mirror", [-1, 1])
def test_north_is_up_and_east_is_left_for_any_wcs(angle, mirror):
    wcs = WCS(naxis=2)
    wcs.wcs.ctype, wcs.wcs.crval, wcs.wcs.crpix = ["RA---TAN", "DEC--TAN"], [0, -60], [33, 33]
    cos, sin = np.cos(np.radians(angle)), np.sin(np.radians(angle))
    wcs.wcs.cd = np.array([[mirror * cos, -sin], [mirror * sin, cos]]) / 3600
    image = make_gaussian(
        *wcs.all_world2pix(2 * 8 / 3600, -60 + 16 / 3600, 0)
    )  # 8" east, 16" north
    for unrotated in (image > 0.3, np.dstack([image] * 3)):
        centroid = center_of_mass(orient_north_up(unrotated, compute_sky_axes(wcs, 32, 32)))[:2]
        np.testing.assert_allclose(centroid, (32 - 16, 32 - 8), atol=0.4)
