"""The sources that random positions rarely produce in a small field: pairs and saturated stars."""

from collections.abc import Iterator, Sequence

import numpy as np

from splusdist.core.bands import NANOMAGGY_ZERO_POINT
from splusdist.simulation.conditions import PIXEL_SCALE
from splusdist.simulation.sources import GalaxyModel, StarModel, sample_galaxy, sample_star

SOURCES_PER_PAIR = 10
GALAXY_SEPARATION_ARCSEC = 4.0, 12.0
STAR_SEPARATION_ARCSEC = 1.0, 4.0
MIN_STARS_FOR_SATURATION = 20
SATURATED_MAG_RANGE = 11.0, 12.0  # r; a star saturates at about 13
_COMPANION_MAG_OFFSETS = 0.0, 1.5
_COMPANION_KINDS = ("elliptical", "spiral")

type Source = StarModel | GalaxyModel


def sample_blends(
    rng: np.random.Generator, sources: Sequence[Source], min_px: float, max_px: float
) -> list[Source]:
    """Sample the sources to add to `sources`, with x and y between `min_px` and `max_px`.

    They are a fainter companion for one in SOURCES_PER_PAIR of the galaxies and of the stars,
    and a saturated star if there is none among at least MIN_STARS_FOR_SATURATION stars.
    """

    def sample_companions(
        candidates: Sequence[Source], separation_range: tuple[float, float]
    ) -> Iterator[tuple[float, float, float]]:
        """Yield the x, y and r magnitude of each companion."""
        for index in rng.permutation(len(candidates))[: len(candidates) // SOURCES_PER_PAIR]:
            host, angle = candidates[index], rng.uniform(0, 2 * np.pi)
            offset = rng.uniform(*separation_range) / PIXEL_SCALE
            offset *= np.array([np.cos(angle), np.sin(angle)])
            position = offset + np.array([host.x, host.y])
            is_outside = (position < min_px) | (position > max_px)
            x, y = np.where(is_outside, position - 2 * offset, position)
            yield x, y, _get_magnitude(host) + rng.uniform(*_COMPANION_MAG_OFFSETS)

    galaxies = [source for source in sources if isinstance(source, GalaxyModel)]
    stars = [source for source in sources if isinstance(source, StarModel)]
    blends: list[Source] = [
        sample_galaxy(rng, x, y, mag, str(rng.choice(_COMPANION_KINDS)))
        for x, y, mag in sample_companions(galaxies, GALAXY_SEPARATION_ARCSEC)
    ]
    blends += [sample_star(rng, *star) for star in sample_companions(stars, STAR_SEPARATION_ARCSEC)]
    has_saturated_star = any(_get_magnitude(star) < max(SATURATED_MAG_RANGE) for star in stars)
    if len(stars) >= MIN_STARS_FOR_SATURATION and not has_saturated_star:
        x, y = rng.uniform(min_px, max_px, 2)
        blends.append(sample_star(rng, x, y, rng.uniform(*SATURATED_MAG_RANGE)))
    return blends


def _get_magnitude(source: Source) -> float:
    return NANOMAGGY_ZERO_POINT - 2.5 * np.log10(source.fluxes["r"])
