"""The errors of the non-parametric shapes, against the scatter of GalSim noise realisations."""

import math

import numpy as np
import pytest

import splusdist
from benchmarks.kernels.shape_errors import compute_coverage, measure_deviations
from benchmarks.mocks import simulate_mock
from splusdist.core.quantities import SHAPE_ERROR_NAMES
from splusdist.kernels.image.psf import Psf
from splusdist.kernels.morphometry.cutout import Cutout
from splusdist.kernels.morphometry.galaxy import GalaxyGeometry
from splusdist.kernels.morphometry.shapes import measure_shapes


@pytest.fixture(scope="module")
def mock():
    return simulate_mock(5, mag=15, n=2, size=192)


def test_errors_match_scatter_between_realisations():
    galaxies = [
        measure_deviations([11, index], kind, (16, 18), realisation_count=15)
        for index, kind in enumerate(["sersic", "spiral"] * 6)
    ]
    for name in SHAPE_ERROR_NAMES:
        assert 0.55 < compute_coverage(galaxies, name) < 0.82, name


def test_errors_have_unit_of_their_quantity(mock):
    expected = splusdist.measure(mock.image, mock.psf, mock.sigma, mock.segmentation)
    actual = splusdist.measure(
        1e3 * mock.image, mock.psf, 1e3 * mock.sigma, mock.segmentation, pixel_scale=0.5
    )
    for name, unit in SHAPE_ERROR_NAMES.items():
        error = expected[f"{name}_err"] * (0.5 if unit else 1)
        assert actual[f"{name}_err"] == pytest.approx(error, rel=0.02), name


def test_sky_error_matches_finite_difference(mock):
    def measure_with_sky(offset, sky_error):
        cutout = Cutout.from_image(mock.galaxy + offset, 1e-4, mock.segmentation, mock.mask)
        return measure_shapes(GalaxyGeometry(cutout), Psf.from_image(mock.psf), sky_error)

    step = 0.1 * mock.sky_sigma
    values, high, low = (measure_with_sky(*pair) for pair in ((0, step), (step, 0), (-step, 0)))
    for name in ("rpetro_circ", "r50", "concentration", "c1", "c2"):
        expected = abs(high[name] - low[name]) / 2
        assert values[f"{name}_err"] == pytest.approx(expected, rel=0.3), name


def test_bad_pixels_do_not_inflate_errors(mock):
    image = mock.image.copy()
    image[100:104, 102:106] = np.nan
    expected, actual = (
        splusdist.measure(pixels, mock.psf, mock.sigma, mock.segmentation)
        for pixels in (mock.image, image)
    )
    for name in SHAPE_ERROR_NAMES:
        assert abs(math.log(actual[f"{name}_err"] / expected[f"{name}_err"])) < 0.3, name
