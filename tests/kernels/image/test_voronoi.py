"""Properties of the Voronoi bins that are independent of the algorithm."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy import ndimage

from splusdist.kernels.image.voronoi import compute_voronoi_bins

Y, X = np.indices((180, 180)) - 90.0
RADIUS = np.hypot(X, Y / 0.6)


def compute_areas_and_snrs(bins, signal, variance):
    area, total, total_variance = (
        np.bincount(bins.ravel(), values.ravel())[1:] for values in (1 + 0 * X, signal, variance)
    )
    return area, total / np.sqrt(total_variance)


@pytest.mark.parametrize("peak", [8, 25, 200])
def test_disc_bins_are_connected_round_and_at_target_snr(peak):
    model = peak * np.exp(-RADIUS / 20)
    variance = 1 + model / 20 + (X > 30)  # with shot noise, and a shallower region
    observed = model + np.sqrt(variance) * np.random.default_rng(peak).normal(size=X.shape)
    bins = compute_voronoi_bins(observed, variance, RADIUS < 70, 20)
    area, snr = compute_areas_and_snrs(bins, model, variance)  # of the noise-free image
    assert np.percentile(snr[area > 1], [5, 95]) == pytest.approx(20, rel=0.25)
    assert np.median(snr[area > 1]) == pytest.approx(20, rel=0.1) and snr.min() > 10
    component_counts, sizes = [], []
    for label in np.flatnonzero(area >= 10) + 1:
        bin_mask = bins == label
        component_counts.append(ndimage.label(bin_mask, np.ones((3, 3)))[1])
        sizes.append(np.sqrt((X[bin_mask].var() + Y[bin_mask].var()) * 2 * np.pi / bin_mask.sum()))
    # A disc has size 1, a square 1.02, and a rectangle of 3 by 1 has 1.32.
    assert np.mean(np.equal(component_counts, 1)) > 0.97 and np.median(sizes) < 1.1


def test_knot_in_empty_tail_keeps_small_bins():
    knot, variance = 8 * np.exp(-((X - 60) ** 2 + Y**2) / 30), np.ones(X.shape)
    observed = knot + np.random.default_rng(0).normal(size=X.shape)
    bins = compute_voronoi_bins(observed, variance, RADIUS > 40, 20)
    area, snr = compute_areas_and_snrs(bins, knot, variance)
    assert area[bins[90, 150] - 1] < 20 and np.sum(snr > 15) >= 5


def test_thin_strip_is_split_and_faint_region_is_one_bin():
    ones = np.ones((2, 96))
    bins = compute_voronoi_bins(5 * ones, ones, ones > 0, 20)
    assert bins.max() == 12 and (abs(np.bincount(bins.ravel())[1:] - 16) <= 2).all()
    assert (compute_voronoi_bins(0.1 * ones, ones, ones > 0, 20) == 1).all()


@given(array_shapes(min_dims=2, max_dims=2, max_side=24), st.data())
def test_bins_partition_any_region(shape, data):
    signal = data.draw(arrays(np.float32, shape, elements=st.floats(-40, 40, width=32)))
    region = data.draw(arrays(bool, shape))
    bins = compute_voronoi_bins(signal, np.ones(shape), region, 20)
    area = np.bincount(bins.ravel())
    assert ((bins > 0) == region).all() and area[1:].all()
    assert (area[bins[region & (signal >= 20)]] == 1).all()
