"""The speed of `measure` and statmorph on one core, with identical inputs.

OMP_NUM_THREADS=1 python -m benchmarks.kernels.measure_speed --seed 1 --count 60
"""

import time

import numpy as np

import splusdist
from benchmarks.kernels.accuracy import run_statmorph
from benchmarks.mocks import simulate_mock, simulate_mocks
from benchmarks.scoring import build_parser, print_score


def time_call(function, *args, **keywords):
    start = time.perf_counter()
    function(*args, **keywords)
    return time.perf_counter() - start


def time_measurements(galaxy):
    """Time each function once per galaxy, so that no call benefits from a repeated input."""
    arguments = {name: getattr(galaxy, name) for name in ("psf", "sigma", "segmentation", "mask")}
    return (
        time_call(splusdist.measure, galaxy.image, **arguments, quantities="statmorph"),
        time_call(run_statmorph, galaxy, galaxy.image),
        time_call(splusdist.measure, galaxy.image, **arguments),
    )


def compare_speed(title, galaxies, targets=(-np.inf, -np.inf)):
    subset_ms, statmorph_ms, all_ms = 1000 * np.mean(
        [time_measurements(galaxy) for galaxy in galaxies], axis=0
    )
    print(title)
    print_score("statmorph, mean ms", statmorph_ms, format_spec=".1f")
    print_score("measure with statmorph's quantities, mean ms", subset_ms, format_spec=".2f")
    print_score("measure with all quantities, mean ms", all_ms, format_spec=".2f")
    print_score(
        "times as fast, statmorph's quantities",
        statmorph_ms / subset_ms,
        targets[0],
        format_spec=".1f",
    )
    print_score(
        "times as fast, all quantities", statmorph_ms / all_ms, targets[1], format_spec=".1f"
    )


if __name__ == "__main__":
    args = build_parser(__doc__, count=60).parse_args()
    time_measurements(simulate_mock(0))  # compiles or loads the kernels
    compare_speed("256 pixels, r = 14.5 to 17", simulate_mocks(args.seed, args.count), (50, 35))
    compare_speed("The same among six stars", simulate_mocks(args.seed, args.count // 2, stars=6))
    compare_speed("r = 19.5", simulate_mocks(args.seed, args.count // 2, mag=19.5))
    large_galaxies = simulate_mocks(
        args.seed, max(args.count // 20, 1), mag=11, rhalf=120, n=1.5, size=1400
    )
    compare_speed("1,400 pixels, r = 11", large_galaxies)
