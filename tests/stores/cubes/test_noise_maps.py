"""Weight maps are checked against the noise of the pixels."""

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from splusdist.core.errors import InputError
from splusdist.stores.cubes.cube import Box

Y, X = np.indices((256, 256))
GALAXY = 30 * np.exp(-np.hypot(X - 150, Y - 120) / 8)
SIGMAS = {
    "step": np.where(X < 64, 0.2 * 2**0.5, 0.2),
    "edge": np.where(Y < 24, 0.2 * 3**0.5, 0.2),
    "gradient": 0.2 * (1 + X / 256),
}


@pytest.fixture
def ingest_with_weights(tmp_path, write_fits, ingest):
    def ingest_with_weights(sigma, weights, seed=0, smoothing_px=0.0):
        noise = gaussian_filter(np.random.default_rng(seed).normal(size=X.shape), smoothing_px)
        write_fits(tmp_path / "in/a_R.fits", GALAXY + sigma * noise / noise.std())
        write_fits(tmp_path / "in/a_R_weight.fits", weights)
        return ingest(tmp_path / "in", (22.5,))

    return ingest_with_weights


@pytest.mark.parametrize("pattern", SIGMAS)
@pytest.mark.parametrize("scale", [1, 1e-3, 1e3])
def test_absolute_and_relative_weights_yield_true_variance(ingest_with_weights, pattern, scale):
    sigma = SIGMAS[pattern]
    cube = ingest_with_weights(sigma, scale / sigma**2)
    np.testing.assert_allclose(cube.read_sky_variance(Box(0, 256, 0, 256))[0], sigma**2, rtol=0.25)


@pytest.mark.parametrize("seed", range(8))
def test_noisy_weights_of_correlated_pixels_are_accepted(ingest_with_weights, seed):
    weights = 25 * np.random.default_rng(seed).uniform(0.8, 1.2, X.shape)
    cube = ingest_with_weights(0.2, weights, seed, smoothing_px=0.8)
    assert np.median(cube.read_sky_variance(Box(0, 256, 0, 256))) == pytest.approx(0.04, rel=0.02)


@pytest.mark.parametrize("pattern", SIGMAS)
@pytest.mark.parametrize("power", [1, 2], ids=["rms", "variance"])
def test_variance_or_rms_map_is_rejected(ingest_with_weights, pattern, power):
    with pytest.raises(InputError, match=r"a_R_weight\.fits contradicts its image"):
        ingest_with_weights(SIGMAS[pattern], SIGMAS[pattern] ** power)


def test_weights_of_another_image_are_rejected(ingest_with_weights):
    with pytest.raises(InputError, match=r"predicts 3\.00 times the sky noise"):
        ingest_with_weights(0.2, np.where(X < 96, 25 / 9, 25))


def test_weights_that_overflow_float32_are_rejected(ingest_with_weights):
    with pytest.raises(InputError, match="mostly infinite values"):
        ingest_with_weights(0.2, np.full(X.shape, np.inf))
