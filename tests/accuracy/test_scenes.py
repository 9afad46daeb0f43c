"""The scenes of `benchmarks.real_sky`, on which its scores rely."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.mocks import SKY_SIGMA, compute_flux
from benchmarks.real_sky import scenes
from benchmarks.real_sky.drawing import draw_band


@pytest.mark.parametrize("kind", ["galaxies", "stars"])
def test_source_has_its_flux_and_position(kind):
    scene = scenes.build_pair_scene(seed=0, count=1)
    source = getattr(scene, kind)[0]._replace(x=90.3, y=101.8, mag=15.0)
    empty_scene = replace(scene, galaxies=[], stars=[])
    image = draw_band(replace(empty_scene, **{kind: [source]}), "g") - draw_band(empty_scene, "g")
    y, x = np.indices(image.shape)
    assert image.sum() == pytest.approx(compute_flux(source.mag, source.g_i, "g"), rel=0.03)
    centroid = np.average(x, weights=image), np.average(y, weights=image)
    assert centroid == pytest.approx((source.x, source.y), abs=0.1)


@pytest.mark.parametrize("pattern", scenes.SKY_PATTERNS)
def test_sky_differs_from_flat_sky_by_its_swing(pattern):
    flat, uneven = (draw_band(scenes.build_sky_scene(0, 1, name), "r") for name in (None, pattern))
    difference = (uneven - flat) / SKY_SIGMA["r"]
    swing = max(np.ptp(difference), abs(difference).min())
    assert swing == pytest.approx(scenes.SKY_SWING_SIGMA, rel=0.01)


def test_crowding_adds_stars_and_keeps_galaxies():
    usual, crowded = (scenes.build_crowded_scene(0, 512, factor) for factor in (1, 100))
    assert crowded.galaxies == usual.galaxies
    assert len(crowded.stars) == pytest.approx(100 * len(usual.stars), rel=0.05)
