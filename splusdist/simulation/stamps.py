"""One simulated galaxy as a twelve-band stamp in memory."""

from typing import NamedTuple

import numpy as np

from splusdist.simulation.conditions import BandConditions, sample_conditions, simulate_exposure
from splusdist.simulation.profiles import draw_sources
from splusdist.simulation.sources import sample_galaxy
from splusdist.simulation.truth import build_truth_row


class SimulatedStamp(NamedTuple):
    image: np.ndarray  # float32 (band, y, x) in nanomaggies, in the order of BANDS
    noise_free: np.ndarray
    truth: dict[str, str | float]  # a row of the truth table, without its sky coordinates
    conditions: dict[str, BandConditions]


def galaxy_stamp(kind: str, mag: float = 16.0, size: int = 256, seed: int = 0) -> SimulatedStamp:
    """Simulate one galaxy within half a pixel of the centre of a stamp.

    Parameters
    ----------
    kind : {"elliptical", "spiral", "jellyfish"}
    mag : float
        The total r magnitude.
    size : int
        The width and height in pixels.
    seed : int
        Determines the galaxy, the observing conditions and the noise.

    Returns
    -------
    SimulatedStamp
        `image` and `noise_free` are (12, size, size) float32 arrays in nanomaggies.
    """
    rng = np.random.default_rng(seed)
    conditions = sample_conditions(rng)
    x, y = (size - 1) / 2 + rng.uniform(-0.5, 0.5, 2)
    galaxy = sample_galaxy(rng, x, y, mag, kind)
    noise_free_planes, noisy_planes = [], []
    for band, band_conditions in conditions.items():
        flux = draw_sources((size, size), [galaxy], band, band_conditions)
        noise_free_planes.append(flux)
        noisy_planes.append(
            simulate_exposure(flux, band_conditions, rng) / band_conditions.nanomaggy
        )
    return SimulatedStamp(
        np.stack(noisy_planes), np.stack(noise_free_planes), build_truth_row(galaxy), conditions
    )
