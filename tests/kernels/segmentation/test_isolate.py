"""`isolate`, the cleaning functions, and the serialisation of masks."""

import tracemalloc

import numpy as np
import pytest
from astropy.io import fits
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter

import splusdist
from benchmarks.mocks import simulate_mock, simulate_mocks
from splusdist.core.bands import BANDS
from splusdist.core.errors import InputError
from splusdist.kernels.segmentation.masks import Masks
from splusdist.masking.cleaning import keep_target, replace_neighbours
from splusdist.simulation.stamps import galaxy_stamp

CROWDED = simulate_mock(1, mag=15.5, stars=6)


def test_masks_exclude_stars():
    # In [0, 111] a star 12 pixels from the centre is brighter than it.
    for galaxy in (
        *simulate_mocks(2, 12, stars=6, correlated=True),
        simulate_mock([0, 111], stars=6),
    ):
        masks, total = splusdist.isolate(galaxy.image), galaxy.galaxy.sum()
        assert galaxy.galaxy[masks.target].sum() > 0.8 * total
        assert galaxy.stars[masks.target].sum() < 0.05 * total
        assert masks.target.sum() < 3 * (galaxy.galaxy > 0.1 * galaxy.sky_sigma).sum()
        assert all(masks.neighbours[round(y), round(x)] for x, y in galaxy.truth["star_xy"])
        assert not (masks.target & masks.neighbours).any()


def test_faint_tails_are_in_target():
    for galaxy in simulate_mocks(3, 6, tail=True, correlated=True):
        assert galaxy.tail[splusdist.isolate(galaxy.image).target].sum() > 0.9 * galaxy.tail.sum()


@pytest.mark.parametrize("seed", range(3))
def test_bright_halpha_knots_are_in_target(seed):
    stamp = galaxy_stamp("jellyfish", mag=15, seed=seed)
    target = splusdist.isolate(stamp.image, bands=list(BANDS)).target
    halpha_image = stamp.noise_free[8]
    assert halpha_image[target].sum() > 0.96 * halpha_image.sum()


@given(st.floats(-19, 12), st.floats(-100, 1000), st.sampled_from([">f4", "f8"]), st.integers(0, 3))
def test_mask_is_stable_under_scale_offset_and_rotation(exponent, sky, dtype, rotation_count):
    image = np.rot90((CROWDED.image + sky) * 10.0**exponent, rotation_count).astype(dtype)
    target = np.rot90(splusdist.isolate(image).target, -rotation_count)
    expected = splusdist.isolate(CROWDED.image).target
    assert (target ^ expected).sum() < 0.03 * expected.sum()


def test_nan_band_or_bad_column_does_not_split_target():
    image = np.stack([CROWDED.image, np.full_like(CROWDED.image, np.nan)])
    image[:, :, 132:135] = np.nan
    expected = splusdist.isolate(CROWDED.image).target
    assert (splusdist.isolate(image).target ^ expected).sum() < 0.1 * expected.sum()


def test_real_blank_sky_has_no_target(real_data):
    bands = [fits.getdata(path) for path in (real_data / "splus-stripe82-blank").glob("*.fz")]
    masks = splusdist.isolate(np.stack(bands))
    assert not masks.target.any()
    assert masks.neighbours[246, 110]


def test_real_disturbed_galaxy_is_separated_from_companion(real_data):
    masks = splusdist.isolate(fits.getdata(real_data / "reference/galmask/gal1_G.fits"))
    assert masks.target[[256, 230, 330, 190], [267, 160, 350, 265]].all()
    assert masks.neighbours[[148, 178], [403, 436]].all()


def test_replace_neighbours_is_seeded_and_preserves_other_pixels():
    image, masks = CROWDED.image + 7, splusdist.isolate(CROWDED.image)
    cleaned = replace_neighbours(image, masks, seed=1)
    assert (cleaned == replace_neighbours(image, seed=1)).mean() > 0.99
    assert (cleaned != replace_neighbours(image, masks, seed=2))[masks.neighbours].all()
    assert (cleaned == image)[~masks.neighbours].all()
    filled = cleaned[masks.neighbours]
    assert (filled.mean(), filled.std()) == pytest.approx((7, CROWDED.sky_sigma), abs=0.005)


def test_keep_target_zeroes_other_pixels_in_each_band():
    image, masks = np.stack([CROWDED.image, 2 * CROWDED.image]), splusdist.isolate(CROWDED.image)
    np.testing.assert_array_equal(keep_target(image, masks), image * masks.target)
    with pytest.raises(InputError, match="shape"):
        keep_target(image[:, 1:], masks)


@given(st.integers(1, 40), st.integers(1, 40), st.integers(0, 11_000))
def test_masks_round_trip_through_bytes(ny, nx, y0):
    labels = np.random.default_rng(y0).integers(0, 3, (ny, nx))
    restored = Masks.from_bytes(Masks(labels == 1, labels == 2, (y0, 5)).to_bytes())
    assert restored.origin == (y0, 5)
    assert (restored.target + 2 * restored.neighbours == labels).all()


def test_memory_is_linear_in_crowded_image_area():
    rng, bytes_per_pixel = np.random.default_rng(0), []
    for size in (400, 400, 1200):  # the first loads the kernels
        points = rng.random((size, size)) < 1e-3
        image = gaussian_filter(3000.0 * points, 3) + rng.normal(size=points.shape)
        image[size // 2 - 5 : size // 2 + 5] += 3  # connects the centre to many sources
        tracemalloc.start()
        splusdist.isolate(image)
        bytes_per_pixel.append(tracemalloc.get_traced_memory()[1] / size**2)
        tracemalloc.stop()
    assert bytes_per_pixel[2] < 2 * bytes_per_pixel[1]
