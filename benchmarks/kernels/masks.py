"""The quality and speed of `isolate`, compared with NoiseChisel + Segment + galmask.

    apt-get install gnuastro
    pip install --no-deps galmask==0.2.0 opencv-python-headless
    python -m benchmarks.kernels.masks --seed 1 --count 100

`--alone` skips the comparison, and requires neither installation.
"""

import subprocess
import tempfile
import time

import numpy as np
from astropy.io import fits

import splusdist
from benchmarks.mocks import simulate_mock, simulate_mocks
from benchmarks.scoring import build_parser, print_score

NOISECHISEL_OPTIONS = "--tilesize=15,15 --meanmedqdiff=0.03 --snquant=0.95 --minnumfalse=20"
SEGMENT_OPTIONS = "--gthresh=10"


def run_isolate(image):
    return splusdist.isolate(image).target


def run_gnuastro_and_galmask(image):
    """Run the jellyfish paper's tools on a single thread. If they fail, the mask is empty."""
    from galmask.galmask import galmask

    with tempfile.TemporaryDirectory() as directory:
        fits.writeto(f"{directory}/image.fits", image.astype(np.float32))
        for command in (
            f"astnoisechisel image.fits -h0 {NOISECHISEL_OPTIONS} -o detected.fits",
            f"astsegment detected.fits {SEGMENT_OPTIONS} -o segments.fits",
        ):
            arguments = [*command.split(), "--numthreads=1", "--quiet"]
            if subprocess.run(arguments, cwd=directory, capture_output=True).returncode:
                return np.zeros(image.shape, bool)
        labels = fits.getdata(f"{directory}/segments.fits", "OBJECTS")
    # Mode "2" keeps the central label; the seven numbers belong to steps that it skips.
    return galmask(image, *[1] * 7, seg_image=labels, mode="2", remove_local_max=False)[1] > 0


def check_mask(mock, target):
    """Return whether `target` violates each of the three conditions of a clean mask."""
    total = mock.galaxy.sum()
    isophote_area = np.sum(mock.galaxy > 0.1 * mock.sky_sigma)
    return {
        "keeps under 80% of the galaxy": mock.galaxy[target].sum() < 0.8 * total,
        "contains stellar flux over 5% of the galaxy": mock.stars[target].sum() >= 0.05 * total,
        "is over 3× the 0.1σ isophote": target.sum() > 3 * isophote_area,
    }


def evaluate_masker(masker, seed, count, correlated, has_targets):
    """Print the quality of `masker`, and return its mean time on the crowded stamps."""
    violations, seconds = [], 0.0
    for mock in simulate_mocks(seed, count, stars=6, correlated=correlated):
        start = time.perf_counter()
        target = masker(mock.image)
        seconds += time.perf_counter() - start
        violations.append(check_mask(mock, target))
    clean_fraction = np.mean([not any(checks.values()) for checks in violations])
    print_score(
        "clean masks among six stars",
        clean_fraction,
        0.98 if has_targets else -np.inf,
        format_spec=".1%",
    )
    for condition in violations[0]:
        if indices := [index for index, checks in enumerate(violations) if checks[condition]]:
            print(f"    {condition}: {len(indices)}, first k = {indices[:8]}")
    for label, stars in (("alone", 0), ("among six stars", 6)):
        tail_mocks = simulate_mocks(seed, count, stars=stars, tail=True, correlated=correlated)
        tail_fractions = np.array(
            [mock.tail[masker(mock.image)].sum() / mock.tail.sum() for mock in tail_mocks]
        )
        low = 0.9 if has_targets else -np.inf
        print_score(
            f"tail flux kept, {label}: median", np.median(tail_fractions), low, format_spec=".1%"
        )
        print_score(f"tail flux kept, {label}: mean", tail_fractions.mean(), format_spec=".1%")
        print_score(
            f"tails that keep 90%, {label}", np.mean(tail_fractions >= 0.9), format_spec=".1%"
        )
    print_score("milliseconds per stamp", 1e3 * seconds / count, format_spec=".1f")
    return seconds / count


if __name__ == "__main__":
    parser = build_parser(__doc__, count=100)
    parser.add_argument("--alone", action="store_true", help="without Gnuastro and galmask")
    args = parser.parse_args()
    warm_up_image = simulate_mock(0, stars=6).image  # compiling and importing are not timed
    run_isolate(warm_up_image)
    print("isolate, white noise")
    evaluate_masker(run_isolate, args.seed, args.count, correlated=False, has_targets=True)
    print("isolate, correlated noise")
    isolate_seconds = evaluate_masker(
        run_isolate, args.seed, args.count, correlated=True, has_targets=True
    )
    if not args.alone:
        run_gnuastro_and_galmask(warm_up_image)
        print("NoiseChisel + Segment + galmask, correlated noise")
        reference_seconds = evaluate_masker(
            run_gnuastro_and_galmask, args.seed, args.count, correlated=True, has_targets=False
        )
        print_score(
            "times as long as isolate", reference_seconds / isolate_seconds, 20, format_spec=".1f"
        )
