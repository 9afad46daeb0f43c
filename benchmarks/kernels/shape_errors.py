"""How often the 1σ errors of `measure` contain the scatter between GalSim noise realisations.

A value is compared with the median of its galaxy's realisations, each of which is segmented anew.
"""

import numpy as np

import splusdist
from benchmarks.kernels.structure import COVERAGE_RANGE
from benchmarks.mocks import draw_resampled_noise
from benchmarks.scoring import build_parser, get_column, print_score
from benchmarks.structure_mocks import simulate_structure
from splusdist.core.quantities import SHAPE_ERROR_NAMES

REALISATION_COUNT = 21
SAMPLES = [(kind, mags) for kind in ("sersic", "spiral") for mags in ((14.5, 16.5), (16.5, 19))]


def measure_deviations(seed, kind, mag_range, realisation_count=REALISATION_COUNT):
    """Return {quantity: (realisation - 1,) absolute deviations over errors} for one galaxy."""
    mock, rng = simulate_structure(seed, kind, "r", mag_range), np.random.default_rng([*seed, 1])
    model, psf, sigma = mock.model[0], mock.psf[0], mock.sigma[0]
    rows = [
        splusdist.measure(model + sigma * draw_resampled_noise(rng, model.shape), psf, sigma)
        for _ in range(realisation_count)
    ]
    deviations = {}
    for name in SHAPE_ERROR_NAMES:
        offsets = abs((values := get_column(rows, name)) - np.nanmedian(values))
        ratios = offsets / get_column(rows, f"{name}_err")
        deviations[name] = np.delete(ratios, np.nanargmin(offsets))  # the median itself
    return deviations


def compute_coverage(galaxies, name):
    deviations = np.concatenate([galaxy[name] for galaxy in galaxies])
    return np.mean(deviations[np.isfinite(deviations)] < 1)


if __name__ == "__main__":
    options = build_parser(__doc__, count=30).parse_args()
    for sample_index, (kind, mag_range) in enumerate(SAMPLES):
        seeds = ([options.seed, sample_index, index] for index in range(options.count))
        galaxies = [measure_deviations(seed, kind, mag_range) for seed in seeds]
        print(f"{options.count} × {kind}, r = {mag_range[0]} to {mag_range[1]}")
        for name in SHAPE_ERROR_NAMES:
            coverage = compute_coverage(galaxies, name)
            print_score(f"1σ coverage of {name}", coverage, *COVERAGE_RANGE, ".0%")
