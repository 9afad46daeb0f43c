"""The image primitives, compared with SciPy, photutils and analytic results."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from photutils.aperture import EllipticalAperture
from scipy import ndimage, stats

from splusdist.kernels.image.apertures import Ellipse, GrowthCurve
from splusdist.kernels.image.filters import smooth_boxcar, smooth_gaussian
from splusdist.kernels.image.noise import measure_sky
from splusdist.kernels.image.psf import Psf, render_moffat
from splusdist.kernels.image.ranks import compute_spearman
from splusdist.kernels.image.regions import find_component, label_basins
from splusdist.kernels.jit import exp2_negative

seeds, sizes = st.integers(0, 10_000), st.integers(1, 70)


def draw_noise(seed, *shape):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


@given(st.floats(0, 50, width=32))
def test_exp2_negative_relative_error(exponent):
    assert exp2_negative(np.float32(exponent)) == pytest.approx(2.0**-exponent, rel=5e-6)


@given(seeds, sizes, sizes, st.integers(1, 20))
def test_boxcar_matches_scipy(seed, ny, nx, width):
    image = draw_noise(seed, ny, nx)
    expected = ndimage.uniform_filter(image, width)
    np.testing.assert_allclose(smooth_boxcar(image, width, reflect=True), expected, atol=1e-5)


@given(seeds, sizes, sizes, st.floats(0.6, 15))
def test_gaussian_filter_matches_scipy(seed, ny, nx, sigma):
    image = 1 + draw_noise(seed, ny, nx) / 3
    expected = ndimage.gaussian_filter(image, sigma, mode="constant")
    np.testing.assert_allclose(smooth_gaussian(image, sigma), expected, atol=0.03)


@given(seeds, sizes, sizes)
def test_connected_component_matches_scipy(seed, ny, nx):
    mask = draw_noise(seed, ny, nx) > 0.2
    mask[ny // 2, nx // 2] = True
    labels, _ = ndimage.label(mask, np.ones((3, 3)))
    assert (find_component(mask, ny // 2, nx // 2) == (labels == labels[ny // 2, nx // 2])).all()


@given(seeds, sizes, sizes)
def test_each_local_maximum_has_one_basin(seed, ny, nx):
    image = draw_noise(seed, ny, nx)
    labels, peaks = label_basins(image, np.ones(image.shape, bool))
    assert set(peaks) == set(np.flatnonzero(image == ndimage.maximum_filter(image, 3)))
    assert (image <= image.flat[peaks][labels]).all()


@given(seeds, st.integers(3, 300))
def test_spearman_matches_scipy_with_ties_and_negative_values(seed, size):
    a, b = np.round(4 * draw_noise(seed, 2, size))
    assert compute_spearman(a, a + b) == pytest.approx(stats.spearmanr(a, a + b)[0], nan_ok=True)


@given(seeds, st.floats(1, 45), st.floats(1, 4), st.floats(-3, 3), st.floats(-0.5, 0.5))
def test_aperture_flux_matches_photutils(seed, radius, elongation, theta, shift):
    image = 3 + draw_noise(seed, 60, 70)
    ellipse = Ellipse(33 + shift, 28 - shift, elongation, theta)
    aperture = EllipticalAperture(ellipse[:2], radius, radius / elongation, theta=theta)
    expected = aperture.do_photometry(image)[0][0]
    assert GrowthCurve(image).measure_flux(ellipse, radius) == pytest.approx(
        expected, rel=0.005, abs=0.1
    )


def test_gaussian_half_light_and_petrosian_radii():
    y, x = np.mgrid[-60:61, -60:61]
    curve, centre = GrowthCurve(np.exp(-(x**2 + y**2) / 200, dtype=np.float32)), Ellipse(60.0, 60.0)
    assert curve.find_fraction_radius(centre, 0.5, 59) == pytest.approx(11.774, abs=0.02)
    # u / (e^u - 1) = 0.2 at u = r² / 2σ² = 2.6604
    assert curve.find_petrosian_radius(centre) == pytest.approx(23.067, abs=0.06)


@pytest.mark.parametrize("taps", [[1.0], [0.1, 1.0, 0.1]])
def test_sky_level_noise_and_correlation(taps):
    taps = np.array(taps) / np.linalg.norm(taps)
    image = 5 + ndimage.convolve(draw_noise(1, 400, 400), np.outer(taps, taps))
    image[100:103, 100:103] = 1000
    sky = measure_sky(image, np.ones(image.shape, bool))
    assert (sky.level, sky.sigma) == pytest.approx((5, 1), abs=0.012)
    assert sky.correlation == pytest.approx(taps.sum() ** 4, rel=0.08)


@pytest.mark.parametrize(("fwhm", "beta"), [(2, 4.5), (2.5, 2.5), (4, 2.2), (3, 100)])
def test_gaussian_mixture_reproduces_moffat(fwhm, beta):
    image = render_moffat(fwhm, beta)
    psf, half_size = Psf.from_image(image), len(image) // 2
    r2 = np.add.outer(*[np.arange(-half_size, half_size + 1) ** 2] * 2)
    variances = psf.covariances[:, :1, None]
    model = np.tensordot(psf.weights, np.exp(-r2 / 2 / variances) / (2 * np.pi * variances), 1)
    assert np.abs(model - image).max() < 0.015 * image.max()
    assert max(abs((model - image)[r2 <= r * r].sum()) for r in range(half_size)) < 0.006
