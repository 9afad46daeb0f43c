"""Simulated profiles against GalSim and against analytic values."""

import galsim
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

from splusdist.core.bands import BANDS
from splusdist.core.errors import InputError
from splusdist.core.spectra import compute_spectrum
from splusdist.simulation.conditions import PIXEL_SCALE, TYPICAL_CONDITIONS
from splusdist.simulation.profiles import draw_sources
from splusdist.simulation.sources import (
    GALAXY_KIND_FRACTIONS,
    GalaxyModel,
    SpiralArms,
    StarModel,
    sample_galaxy,
)
from splusdist.simulation.stamps import galaxy_stamp
from splusdist.simulation.truth import build_truth_row

SIZE_PX, X, Y, FLUX = 201, 100.3, 99.55, 300.0
GALSIM_PARAMS = galsim.GSParams(maxk_threshold=1e-4, folding_threshold=1e-3)
CONDITIONS = TYPICAL_CONDITIONS["r"]._replace(fwhm=1.0, beta=2.6)


def draw_with_galsim(*profiles):
    psf = galsim.Moffat(CONDITIONS.beta, fwhm=CONDITIONS.fwhm / PIXEL_SCALE)
    convolved = galsim.Convolve(*profiles, psf, gsparams=GALSIM_PARAMS)
    return convolved.drawImage(nx=SIZE_PX, ny=SIZE_PX, scale=1, offset=(X - 100, Y - 100)).array


def compute_centroid(image):
    y, x = np.indices(image.shape)
    return np.array([np.average(x, weights=image), np.average(y, weights=image)])


@pytest.mark.parametrize(
    ("sersic_n", "rhalf", "axis_ratio"),
    [(4.5, 1, 0.6), (4, 2, 0.6), (4, 10, 0.7), (1, 1.5, 0.3), (0.8, 8, 0.3)],
)
def test_sersic_profiles_match_galsim(sersic_n, rhalf, axis_ratio):
    galaxy = GalaxyModel("elliptical", X, Y, {"r": FLUX}, 0, sersic_n, rhalf, axis_ratio, 0.7)
    actual = draw_sources((SIZE_PX, SIZE_PX), [galaxy], "r", CONDITIONS)
    circular_profile = galsim.Sersic(sersic_n, half_light_radius=rhalf * axis_ratio**0.5, flux=FLUX)
    expected = draw_with_galsim(circular_profile.shear(q=axis_ratio, beta=0.7 * galsim.radians))
    assert np.abs(actual - expected).max() < 0.01 * expected.max()
    assert np.abs(actual - expected).sum() < 0.01 * FLUX


def test_stars_match_galsim():
    actual = draw_sources((SIZE_PX, SIZE_PX), [StarModel(X, Y, {"r": FLUX})], "r", CONDITIONS)
    expected = draw_with_galsim(galsim.DeltaFunction(flux=FLUX))
    assert np.abs(actual - expected).max() < 1e-3 * expected.max()
    assert actual.sum() == pytest.approx(FLUX, rel=0.003)


def test_arms_preserve_sersic_growth_curve():
    smooth = GalaxyModel("spiral", X, Y, {"r": FLUX}, 0, 1.0, 20, 1.0, 0)
    spiral = smooth._replace(arms=SpiralArms(3, 2.5, 1.0, 0.7))
    smooth_image, spiral_image = (
        draw_sources((SIZE_PX, SIZE_PX), [galaxy], "r", CONDITIONS) for galaxy in (smooth, spiral)
    )
    assert np.abs(spiral_image - smooth_image).sum() > 0.2 * FLUX
    y, x = np.indices(spiral_image.shape)
    for relative_radius in (1, 2, 3):
        enclosed_fraction = spiral_image[np.hypot(x - X, y - Y) < 20 * relative_radius].sum() / FLUX
        assert enclosed_fraction == pytest.approx(
            special.gammainc(2, 1.67835 * relative_radius), abs=0.01
        )


@given(
    st.sampled_from(list(GALAXY_KIND_FRACTIONS)),
    st.sampled_from(list(BANDS)),
    st.floats(16, 21),
    st.integers(0, 10**6),
)
def test_truth_magnitude_matches_image_flux(kind, band, mag, seed):
    galaxy = sample_galaxy(np.random.default_rng(seed), 300.2, 299.6, mag, kind)
    flux, truth = (
        draw_sources((600, 600), [galaxy], band, TYPICAL_CONDITIONS[band]).sum(),
        build_truth_row(galaxy),
    )
    assert truth["mag_r"] == pytest.approx(mag)
    assert 22.5 - 2.5 * np.log10(flux) == pytest.approx(truth[f"mag_{band}"], abs=0.006)


@given(st.floats(-120, 180), st.floats(-120, 180))
def test_source_is_cropped_at_edge_without_shift(x, y):
    def draw_padded(padding):
        galaxy = GalaxyModel("spiral", x + padding, y + padding, {"r": FLUX}, 0, 1.0, 6, 0.5, 1.0)
        return draw_sources((50 + 2 * padding, 60 + 2 * padding), [galaxy], "r", CONDITIONS)

    np.testing.assert_allclose(draw_padded(0), draw_padded(200)[200:-200, 200:-200], atol=2e-3)


@pytest.mark.parametrize("seed", range(3))
def test_tail_direction_matches_truth(seed):
    galaxy = sample_galaxy(np.random.default_rng(seed), X, Y, 16.5, "jellyfish")
    with_tail, without_tail = (
        draw_sources((SIZE_PX, SIZE_PX), [model], "r", CONDITIONS)
        for model in (galaxy, galaxy._replace(tail=None))
    )
    dx, dy = compute_centroid(with_tail - without_tail) - (X, Y)
    angle_error = np.angle(
        (dx + 1j * dy) / np.exp(1j * build_truth_row(galaxy)["tail_theta"]), deg=True
    )
    assert abs(angle_error) < 1
    assert np.hypot(dx, dy) > 2 * galaxy.rhalf


@given(st.floats(-0.5, 1.5), st.floats(0, 400))
def test_three_filter_method_recovers_halpha_flux(redness, equivalent_width):
    fluxes, halpha = compute_spectrum(16, redness, equivalent_width)
    r, narrow, i = (
        fluxes[band] * 3.631e-29 * 2.998e18 / BANDS[band].pivot ** 2 for band in ("r", "j0660", "i")
    )
    assert 166.02 * narrow - 128.61 * r - 37.40 * i == pytest.approx(
        halpha, rel=0.002, abs=0.02 * r
    )


def test_stamp_is_noise_free_image_plus_sky_noise():
    stamp = galaxy_stamp("jellyfish", mag=18, size=128, seed=1)
    assert stamp.image.shape == (12, 128, 128)
    assert stamp.image.dtype == np.float32
    sigmas = [
        conditions.sky_sigma / conditions.nanomaggy for conditions in stamp.conditions.values()
    ]
    np.testing.assert_allclose((stamp.image - stamp.noise_free).std(axis=(1, 2)), sigmas, rtol=0.04)
    with pytest.raises(InputError, match="quasar"):
        galaxy_stamp("quasar")
