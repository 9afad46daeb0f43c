"""The accuracy of `measure` and `run`, relative to statmorph and to the truth.

python -m benchmarks.kernels.accuracy --seed 1 --count 100
"""

import tempfile
import warnings

import numpy as np
import statmorph
from scipy import ndimage

import splusdist
from benchmarks.mocks import PIXEL_SCALE, simulate_mocks, write_field
from benchmarks.scoring import (
    build_parser,
    compute_median_error,
    compute_recovery_errors,
    get_column,
    match_sources,
    print_score,
    read_simulated_galaxies,
    run_catalogue,
)
from splusdist.simulation.fields import simulate_fields

STATMORPH_TOLERANCES = {  # the largest median difference allowed
    "gini": 0.005,
    "asymmetry": 0.01,
    "smoothness": 0.01,
    "intensity": 0.01,
    "deviation": 0.01,
    "concentration": 0.02,
    "m20": 0.02,
    "outer_asymmetry": 0.02,
    "rpetro_circ": 0.2,
    "rpetro_ellip": 0.2,
}
COVERAGE_TARGET = {"low": 0.60, "high": 0.76, "format_spec": ".0%"}


def measure_mock(mock):
    return splusdist.measure(
        mock.image, psf=mock.psf, sigma=mock.sigma, segmentation=mock.segmentation, mask=mock.mask
    )


def run_statmorph(mock, image):
    with warnings.catch_warnings(action="ignore"):
        result = statmorph.SourceMorphology(
            image, mock.segmentation.astype(int), 1, mock.mask, mock.sigma, psf=mock.psf
        )
    return {
        name: getattr(result, name) for name in (*STATMORPH_TOLERANCES, "sersic_n", "sersic_rhalf")
    }


def compare_with_statmorph(seed, count):
    results = [
        (measure_mock(mock), run_statmorph(mock, mock.image), mock.truth)
        for mock in simulate_mocks(seed, count)
    ]
    actual, expected, truth = zip(*results, strict=True)
    print("Median |difference| from statmorph (radii in pixels)")
    for name, limit in STATMORPH_TOLERANCES.items():
        difference = get_column(actual, name) - get_column(expected, name)
        print_score(name, compute_median_error(difference), high=limit, format_spec=".4f")
    print("Median |error| of the Sérsic fit; the target is statmorph's on the same galaxies")
    for name in ("n", "rhalf"):
        error, limit = (
            compute_median_error(get_column(rows, f"sersic_{name}") / get_column(truth, name) - 1)
            for rows in (actual, expected)
        )
        print_score(f"sersic_{name}", error, high=limit, format_spec=".2%")


def evaluate_debiased_asymmetry(seed, count):
    for mag in (15, 16, 17):
        print(f"Median asymmetry of n = 1 discs at r = {mag}")
        for noise, correlated in (("white", False), ("correlated", True)):
            rows = [
                measure_mock(mock)
                for mock in simulate_mocks(seed, count, mag=mag, n=1, correlated=correlated)
            ]
            debiased, standard = (
                get_column(rows, name) for name in ("asymmetry_debiased", "asymmetry")
            )
            print_score(
                f"symmetric, {noise} noise: asymmetry_debiased", np.median(debiased), -0.03, 0.03
            )
            print_score(f"symmetric, {noise} noise: asymmetry", np.median(standard))
        disc_options = {"mag": mag, "n": 1, "lopsided": True}
        true_values = get_column(
            [
                run_statmorph(mock, mock.galaxy)
                for mock in simulate_mocks(seed, count, **disc_options)
            ],
            "asymmetry",
        )
        print_score("lopsided, no noise: statmorph's asymmetry", np.median(true_values))
        for noise, correlated in (("white", False), ("correlated", True)):
            rows = [
                measure_mock(mock)
                for mock in simulate_mocks(seed, count, **disc_options, correlated=correlated)
            ]
            ratio = np.median(get_column(rows, "asymmetry_debiased") / true_values)
            print_score(f"lopsided, {noise} noise: asymmetry_debiased over that", ratio, 0.8, 1.2)


def print_sersic_coverage(rows, truth, names, suffix="", pixel_scale=1.0):
    true_values = {name: get_column(truth, name) for name in ("n", "ellip", "theta")}
    true_values |= {"rhalf": pixel_scale * get_column(truth, "rhalf")}
    true_values |= {"xc": get_column(truth, "x"), "yc": get_column(truth, "y")}
    for name in names:
        error = get_column(rows, f"sersic_{name}{suffix}") - true_values[name]
        if name == "theta":
            error = (error + np.pi / 2) % np.pi - np.pi / 2
        is_covered = np.abs(error) < get_column(rows, f"sersic_{name}_err{suffix}")
        print_score(f"sersic_{name}", is_covered.mean(), **COVERAGE_TARGET)


def evaluate_measure_errors(seed, count):
    for noise, correlated in (("white", False), ("correlated", True)):
        print(f"Truths within 1σ: `measure`, {noise} noise")
        results = [
            (measure_mock(mock), mock.truth)
            for mock in simulate_mocks(seed, count, correlated=correlated)
        ]
        print_sersic_coverage(
            *zip(*results, strict=True), ("n", "rhalf", "ellip", "theta", "xc", "yc")
        )


def evaluate_pipeline(seed, count):
    def observe_field(seeing, **mock_options):
        with tempfile.TemporaryDirectory() as temporary_directory:
            truth = write_field(f"{temporary_directory}/field", seed, count, seeing, **mock_options)
            return match_sources(truth, run_catalogue(f"{temporary_directory}/field")), truth

    poor_g_seeing, poor_i_seeing = {"g": 1.8, "r": 1.4, "i": 1.2}, {"g": 1.2, "r": 1.4, "i": 1.8}
    first, truth = observe_field(poor_g_seeing)
    second, _ = observe_field(poor_g_seeing, exposure=1)
    print("Truths within 1σ: `run`, correlated noise, own masks and sky")
    print_sersic_coverage(
        first, truth, ("n", "rhalf", "ellip", "theta", "xc", "yc"), "_r", PIXEL_SCALE
    )

    # An aperture's flux is not the total, so its error is checked against a second exposure.
    print("Two exposures of a galaxy that agree within their joint 1σ: `run`")
    for flux in ("flux", "flux_petro"):
        for band in "gri":
            difference = get_column(first, f"{flux}_{band}") - get_column(second, f"{flux}_{band}")
            sigma = np.hypot(*(get_column(rows, f"{flux}_err_{band}") for rows in (first, second)))
            print_score(f"{flux}_{band}", np.mean(np.abs(difference) < sigma), **COVERAGE_TARGET)

    print("Error of g - i: `run`")
    for label, rows, truths in (
        ('g at 1.8", i at 1.2"', first, truth),
        ('g at 1.2", i at 1.8"', *observe_field(poor_i_seeing)),
        ('g at 1.8", i at 1.2", r = 19', *observe_field(poor_g_seeing, mag=19)),
    ):
        for mag in ("mag", "mag_petro"):
            error = (
                get_column(rows, f"{mag}_g")
                - get_column(rows, f"{mag}_i")
                - get_column(truths, "g_i")
            )
            print_score(f"{mag}, {label}: median", np.nanmedian(error), -0.03, 0.03)
            print_score(f"{mag}, {label}: median |error|", compute_median_error(error))


def evaluate_detection(seed, count):
    with tempfile.TemporaryDirectory() as temporary_directory:
        # At the survey's counts, 11000² pixels contain about 72 galaxies with r < 17.
        simulate_fields(
            f"{temporary_directory}/simulator", size=min(int(1100 * count**0.5), 11000), seed=seed
        )
        seeing = {"g": 1.6, "r": 1.4, "i": 1.3}
        galsim_galaxies = write_field(f"{temporary_directory}/galsim", seed, count, seeing, stars=6)
        for title, directory_name, galaxies in (
            (
                "a simulated field",
                "simulator",
                read_simulated_galaxies(f"{temporary_directory}/simulator"),
            ),
            ("GalSim galaxies among six stars each", "galsim", galsim_galaxies),
        ):
            print(f"`run` on {title}")
            evaluate_catalogue(run_catalogue(f"{temporary_directory}/{directory_name}"), galaxies)


def evaluate_crowded_field(seed, count):
    with tempfile.TemporaryDirectory() as temporary_directory:
        simulate_fields(f"{temporary_directory}/field", galaxies=count, stars=2000, seed=seed)
        print("`run` among 2,000 stars of r = 13 to 20, on 2048² pixels")
        evaluate_catalogue(
            run_catalogue(f"{temporary_directory}/field"),
            read_simulated_galaxies(f"{temporary_directory}/field"),
        )


def evaluate_central_stars(seed, count):
    rng, biased_flags, false_flags = np.random.default_rng(seed), [], []
    for mock in simulate_mocks(seed, count, size=128):
        distance = rng.uniform(0, 3) * mock.truth["fwhm"] / PIXEL_SCALE
        offset, star = distance * np.exp(2j * np.pi * rng.random()), np.zeros_like(mock.image)
        star[: len(mock.psf), : len(mock.psf)] = (
            mock.psf * mock.galaxy.sum() * 10 ** rng.uniform(-1.5, 0)
        )
        position = np.array([mock.truth["y"] + offset.imag, mock.truth["x"] + offset.real])
        star = ndimage.shift(star, position - len(mock.psf) // 2)
        baseline, contaminated = (
            splusdist.measure(mock.image + k * star, mock.psf, mock.sigma) for k in (0, 1)
        )
        false_flags.append(bool(baseline["flags"] & splusdist.Flag.CLUMP))
        changes = (
            contaminated["mag"] - baseline["mag"],
            (contaminated["sersic_n"] / baseline["sersic_n"] - 1) / 3,
        )
        if np.abs(changes).max() > 0.1:
            biased_flags.append(bool(contaminated["flags"] & ~splusdist.Flag.LOW_SIGNAL))
    print("`measure` with a star of 3 to 100% of the galaxy's flux within 3 FWHM of its centre")
    print_score(
        f"flagged, of {len(biased_flags)} biased by 0.1 mag or 30% in n",
        np.mean(biased_flags),
        format_spec=".0%",
    )
    print_score("CLUMP without the star", np.mean(false_flags), format_spec=".1%")


def evaluate_catalogue(rows, galaxies):
    for min_mag, max_mag in ((0, 17.3), (17.3, 18.5), (18.5, 19), (19, 19.5)):
        if sample := [galaxy for galaxy in galaxies if min_mag <= galaxy["mag"] < max_mag]:
            completeness = np.mean([bool(row) for row in match_sources(sample, rows)])
            label = f"detected, of {len(sample)} with r from {min_mag} to {max_mag}"
            print_score(label, completeness, low=-np.inf if min_mag else 1, format_spec=".1%")
    spurious_rows = [
        row for row, galaxy in zip(rows, match_sources(rows, galaxies), strict=True) if not galaxy
    ]
    print_score(f"spurious rows, of {len(rows)}", len(spurious_rows), high=0, format_spec=".0f")
    print_score(
        "  brighter than r = 17.3",
        np.sum(get_column(spurious_rows, "mag_r") < 17.3),
        format_spec=".0f",
    )
    print_score(
        "  with no flag", np.sum(get_column(spurious_rows, "flags") == 0), format_spec=".0f"
    )
    bright_galaxies = [galaxy for galaxy in galaxies if galaxy["mag"] < 17.3]
    errors = compute_recovery_errors(bright_galaxies, match_sources(bright_galaxies, rows))
    for name, (error, limit) in errors.items():
        print_score(f"median |error| at r < 17.3: {name}", error, high=limit)


SECTIONS = {
    "statmorph": compare_with_statmorph,
    "asymmetry": evaluate_debiased_asymmetry,
    "errors": evaluate_measure_errors,
    "pipeline": evaluate_pipeline,
    "detection": evaluate_detection,
    "crowd": evaluate_crowded_field,
    "stars": evaluate_central_stars,
}

if __name__ == "__main__":
    parser = build_parser(__doc__, count=100)
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=SECTIONS)
    args = parser.parse_args()
    for section in args.only:
        SECTIONS[section](args.seed, args.count)
