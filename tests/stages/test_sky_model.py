"""The sky model: it follows the sky, and leaves galaxies their light."""

import numpy as np
import pytest
from astropy.io import fits

from benchmarks.mocks import simulate_mock
from splusdist.inputs.discovery import find_files
from splusdist.inputs.patches import group_images
from splusdist.stages.conditions import model_cube
from splusdist.stages.detect import detect_candidates
from splusdist.stages.ingest import ingest_patch
from splusdist.stages.measure import measure_candidates
from splusdist.stores.cubes.cube import Box, open_cube

SIGMA = 0.054
Y, X = np.mgrid[:400, :400]
SKIES_IN_SIGMAS = {
    "gradient": 0.005 * (X - 200),
    "negative": -20,
    "unsubtracted": 3000,
    "dome": 3 - 1.5 * ((X - 200) ** 2 + (Y - 200) ** 2) / 200**2,
    "wave": 1.5 * np.sin(X / 90 + 1) * np.cos(Y / 120),
}


def add_noise(model, seed=0):
    return model + np.random.default_rng(seed).normal(0, SIGMA, model.shape)


def compute_sky_model(cube):
    box = Box(0, cube.shape[0], 0, cube.shape[1])
    return cube.read_window(box) - model_cube(cube).read_window(box)


@pytest.mark.parametrize("sky_name", SKIES_IN_SIGMAS)
def test_row_is_that_of_a_flat_sky(tmp_path, write_fits, sky_name):
    image, rows = add_noise(simulate_mock(2, mag=16, n=1, rhalf=7, fwhm=1.4, size=400).galaxy), []
    for name, sky in (("flat", 0), (sky_name, SKIES_IN_SIGMAS[sky_name])):
        path = write_fits(tmp_path / name / "a_R.fits", image + sky * SIGMA)
        (patch,), url = group_images(find_files([str(path)])).patches, str(tmp_path / name / "cube")
        ingest_patch(url, patch, [22.5])
        cube = model_cube(open_cube(url))
        assert cube.sky_sigma[0] == pytest.approx(SIGMA, rel=0.03)
        assert abs(np.median(cube.read_overview())) < 0.03
        candidates = detect_candidates(cube, Box(0, 1, 0, 1), 19.5)
        rows += measure_candidates(cube, candidates, 19.5)[0].to_pylist()
    expected, actual = rows
    assert actual["mag_r"] == pytest.approx(expected["mag_r"], abs=0.02)
    assert actual["sersic_n_r"] == pytest.approx(expected["sersic_n_r"], rel=0.05)


@pytest.mark.parametrize(
    ("size_px", "n", "rhalf_px", "mag"),
    [(2000, 1, 185, 8.5), (2000, 4, 100, 10), (700, 4, 40, 12), (1000, 1, 60, 15)],
)
@pytest.mark.parametrize("slope", [0, 0.005])
def test_giant_and_diffuse_galaxies_keep_their_light(make_cube, size_px, n, rhalf_px, mag, slope):
    y, x = np.ogrid[-size_px // 2 : size_px // 2, -size_px // 2 : size_px // 2]
    galaxy = np.exp(-(2 * n - 1 / 3) * ((np.hypot(x, y / 0.75) + 1) / rhalf_px) ** (1 / n))
    galaxy *= 10 ** (0.4 * (22.5 - mag)) / galaxy.sum()
    sky = slope * SIGMA * x
    errors = compute_sky_model(make_cube(add_noise(galaxy + sky)[None], ["r"], sky_sigma=SIGMA))
    is_inside = galaxy > 0.2 * SIGMA
    assert abs((errors[0] - sky)[is_inside].sum()) < 0.02 * galaxy[is_inside].sum()


def test_missing_and_partly_exposed_bands_and_dead_pixels_are_tolerated(make_cube):
    sky = SIGMA * np.array([5, -1, 2, 0])[:, None, None] * (1 + SKIES_IN_SIGMAS["gradient"])
    image = add_noise(sky)
    image[0, :, 40:] = image[1, :200] = image[3] = np.nan
    image[2, 300, 300] = image[1, 250:300, 100:103] = -1e5
    cube = make_cube(image, list("griz"), sky_sigma=[SIGMA] * 3 + [np.nan])
    assert np.nanmax(abs(compute_sky_model(cube) - sky)[image > -1]) < 0.15 * SIGMA
    modelled = model_cube(cube)
    part = modelled.read_window(Box(-5, 30, 380, 410), ["i"])
    whole = modelled.read_window(Box(0, 400, 0, 400))
    np.testing.assert_array_equal(part[0, 5:, :20], whole[2, :30, 380:])


@pytest.mark.parametrize("shape", [(1, 1), (3, 500), (9, 9)])
@pytest.mark.parametrize("level", [0, 7, np.nan])
def test_tiny_constant_and_unexposed_cubes_have_a_finite_model(make_cube, shape, level):
    assert np.isfinite(
        model_cube(make_cube(np.full((1, *shape), level), ["r"])).conditions.sky
    ).all()


@pytest.mark.parametrize("field", ["0002", "0005", "0007", "0015"])
def test_real_stamp_that_its_galaxy_fills_keeps_the_survey_sky(make_cube, real_data, field):
    image = fits.getdata(next((real_data / "splus-stamps").glob(f"*-{field}.*_R.fits")))
    assert not compute_sky_model(make_cube(image[None], ["r"], sky_sigma=0.15)).any()
