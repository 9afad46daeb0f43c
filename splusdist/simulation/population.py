"""The number, magnitudes and positions of a field's sources."""

import numpy as np

from splusdist.simulation.conditions import PIXEL_SCALE
from splusdist.simulation.sources import (
    GALAXY_KIND_FRACTIONS,
    GalaxyModel,
    StarModel,
    sample_galaxy,
    sample_star,
)

_MAX_MAG = 21.0  # r, of sources that follow the survey's counts
# Per square degree at r < 17. A field of 2 square degrees has 72 galaxies, and 1000 at r < 19.5.
_GALAXY_DENSITY = 36
_STAR_DENSITY = 500  # at high Galactic latitude


def sample_sources(
    rng: np.random.Generator,
    min_px: float,
    max_px: float,
    galaxy_count: int | None,
    star_count: int | None,
) -> list[StarModel | GalaxyModel]:
    """Sample galaxies, then stars, with x and y between `min_px` and `max_px`.

    A count of None follows the survey's number counts, blends included. An integer count produces
    a test set, with uniform magnitudes and well-separated galaxies.
    """
    area_deg2 = ((max_px - min_px) * PIXEL_SCALE / 3600) ** 2
    if galaxy_count is None:
        galaxy_mags = _sample_magnitudes(rng, area_deg2 * _GALAXY_DENSITY, 0.457, min_mag=13.0)
        galaxy_positions = rng.uniform(min_px, max_px, (len(galaxy_mags), 2))
    else:
        galaxy_mags = rng.permutation(np.linspace(15.0, 19.2, galaxy_count))
        galaxy_positions = min_px + (max_px - min_px) * sample_jittered_grid(rng, galaxy_count)
    if star_count is None:
        star_mags = _sample_magnitudes(rng, area_deg2 * _STAR_DENSITY, 0.2, min_mag=11.0)
    else:
        star_mags = rng.uniform(13.0, 20.0, star_count)
    star_positions = rng.uniform(min_px, max_px, (len(star_mags), 2))
    kinds = rng.choice(
        list(GALAXY_KIND_FRACTIONS), len(galaxy_mags), p=list(GALAXY_KIND_FRACTIONS.values())
    )
    galaxies = [
        sample_galaxy(rng, x, y, mag, str(kind))
        for (x, y), mag, kind in zip(galaxy_positions, galaxy_mags, kinds, strict=True)
    ]
    stars = [
        sample_star(rng, x, y, mag) for (x, y), mag in zip(star_positions, star_mags, strict=True)
    ]
    return [*galaxies, *stars]


def _sample_magnitudes(
    rng: np.random.Generator, count_at_17: float, slope: float, min_mag: float
) -> np.ndarray:
    """Sample magnitudes that follow N(< r) = count_at_17 × 10^(slope (r - 17))."""
    min_count, max_count = (count_at_17 * 10 ** (slope * (mag - 17)) for mag in (min_mag, _MAX_MAG))
    cumulative_counts = rng.uniform(min_count, max_count, rng.poisson(max_count - min_count))
    return 17 + np.log10(cumulative_counts / count_at_17) / slope


def sample_jittered_grid(rng: np.random.Generator, point_count: int) -> np.ndarray:
    """Sample (point, 2) positions in the unit square, each in the central half of its own cell."""
    grid_size = int(np.sqrt(max(point_count - 1, 0))) + 1
    cells = np.column_stack(np.divmod(rng.permutation(grid_size**2)[:point_count], grid_size))
    return (cells + rng.uniform(0.25, 0.75, (point_count, 2))) / grid_size
