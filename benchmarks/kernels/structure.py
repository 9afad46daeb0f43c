"""The accuracy, error calibration and cost of `fit_structure`, on GalSim and on real spirals."""

import csv
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import numpy as np
from astropy.io import fits

import splusdist
from benchmarks.mocks import PIXEL_SCALE, write_field
from benchmarks.real_sky.catalogues import measure_cube
from benchmarks.scoring import (
    build_parser,
    compute_median_error,
    get_column,
    match_sources,
    print_score,
)
from benchmarks.structure_mocks import KINDS, simulate_structure
from splusdist.core.bands import BANDS
from splusdist.inputs.discovery import find_files
from splusdist.inputs.patches import group_images
from splusdist.kernels.structure import fit
from splusdist.stages.ingest import ingest_patch
from splusdist.stores.cubes.cube import open_cube

COVERAGE_RANGE = 0.6, 0.76
SDSS_PIXEL_SCALE = 0.396  # arcsec


def fit_mocks(options, kind, bands="gri", mag_range=(14.5, 16)):
    """Return the mocks and their results; print the CPU time of the two models' fits."""
    mocks, rows, fit_seconds, fit_models = [], [], [], fit.fit_models

    def time_fits(*arguments):
        start = time.process_time()
        structure = fit_models(*arguments)
        fit_seconds.append(time.process_time() - start)
        return structure

    with patch.object(fit, "fit_models", time_fits):
        for index in range(options.count):
            seed = [options.seed, KINDS.index(kind), len(bands), index]
            mocks.append(simulate_structure(seed, kind, bands, mag_range))
            rows.append(splusdist.fit_structure(*mocks[-1][:3], bands=bands))
    print(f"{options.count} × {kind} in {len(bands)} bands, r = {mag_range[0]} to {mag_range[1]}")
    mean_ms = 1000 * np.mean(fit_seconds[1:])  # the first call loads the kernels
    print_score("CPU ms of both fits, mean", mean_ms, format_spec=".1f")
    print_score("failed", np.isnan(get_column(rows, "multiband_n")).mean(), format_spec=".1%")
    return mocks, rows


def compute_errors(mocks, rows, name):
    errors = get_column(rows, name) - get_column([mock.truth for mock in mocks], name)
    return (errors + 90) % 180 - 90 if name.endswith("_pa") else errors


def print_coverage(mocks, rows):
    """Print how often the 1σ error of each measured value contains the truth."""
    for name in mocks[0].truth:
        deviations = abs(compute_errors(mocks, rows, name)) / get_column(rows, f"{name}_err")
        print_deviations(name, deviations)


def print_deviations(name, deviations):
    if (deviations := deviations[np.isfinite(deviations)]).size:
        coverage = np.mean(abs(deviations) < 1)
        print_score(f"1σ coverage of {name}", coverage, *COVERAGE_RANGE, ".0%")


def print_two_component_fraction(rows, high=np.inf):
    fraction = np.mean(get_column(rows, "component_count") == 2)
    print_score("with two components", fraction, high=high, format_spec=".1%")


def score_two_components(options):
    for kind, mag_range, max_error in (
        ("bulge_disc", (14.5, 16), 0.03),
        ("spiral", (14.5, 16), np.inf),
        ("spiral", (16, 18), np.inf),
    ):
        mocks, rows = fit_mocks(options, kind, mag_range=mag_range)
        print_two_component_fraction(rows)
        error = compute_median_error(compute_errors(mocks, rows, "bulge_fraction"))
        print_score("bulge fraction: median absolute error", error, high=max_error)
        print_coverage(mocks, rows)


def score_one_component(options):
    for kind, max_bias in (("disc", 0.02), ("elliptical", 0.04), ("armed_disc", 0.02)):
        mocks, rows = fit_mocks(options, kind, mag_range=(14.5, 18))
        print_two_component_fraction(rows, 0.05)
        bias = np.nanmedian(compute_errors(mocks, rows, "mag_total"))
        print_score("mag_total: median error", bias, -max_bias, max_bias)
        print_coverage(mocks, rows)


def score_gradients(options):
    print_coverage(*fit_mocks(options, "graded", mag_range=(14.5, 17)))


def measure_field(directory, seed, count, **options):
    """Write a field of `benchmarks.mocks` in gri; return its truths and their catalogue rows."""
    truths = write_field(
        directory / "images", seed, count, {"g": 1.6, "r": 1.4, "i": 1.3}, **options
    )
    (field,) = group_images(find_files([str(directory / "images")])).patches
    ingest_patch(str(directory / "cube"), field, [22.5] * 3)
    return truths, match_sources(
        truths, measure_cube(open_cube(directory / "cube"), 19).to_pylist()
    )


def score_stages(options):
    """Score the stages of a run, which fit the PSF and the sky and remove an overlapping star."""
    for n, max_bias in ((1, 0.02), (4, 0.04)):
        with tempfile.TemporaryDirectory() as directory:
            seed = 10 * options.seed + n
            truths, rows = measure_field(Path(directory), seed, options.count, n=n, stars=6)
        print(f"{options.count} × n = {n}, each among six stars, through the stages")
        mag_errors = get_column(rows, "mag_total_r") - get_column(truths, "mag")
        print_score("mag_total: median error", np.nanmedian(mag_errors), -max_bias, max_bias)
        print_two_component_fraction(rows, 0.05)
        deviations = {"mag_total_r": mag_errors / get_column(rows, "mag_total_err_r")}
        for name, scale in (("n", 1), ("rhalf", PIXEL_SCALE), ("ellip", 1)):
            errors = get_column(rows, f"multiband_{name}") - scale * get_column(truths, name)
            deviations[f"multiband_{name}"] = errors / get_column(rows, f"multiband_{name}_err")
        for name, values in deviations.items():
            print_deviations(name, values)


def score_twelve_bands(options):
    bands = list(BANDS)
    mocks, rows = fit_mocks(options, "sersic", bands, (18.5, 18.5))
    print_two_component_fraction(rows, 0.05)
    r_rows = [splusdist.measure(*(part[bands.index("r")] for part in mock[:3])) for mock in mocks]
    true_ns = get_column([mock.truth for mock in mocks], "multiband_n")
    joint_error, r_error = (
        compute_median_error(ns / true_ns - 1)
        for ns in (get_column(rows, "multiband_n"), get_column(r_rows, "sersic_n"))
    )
    print_score("error of multiband_n over that of sersic_n in r", joint_error / r_error, high=0.6)
    print_coverage(mocks, rows)
    print_two_component_fraction(fit_mocks(options, "spiral", bands, (15, 19.5))[1])


def score_real_spirals(options):
    if options.data is None:
        return
    directory, rows = options.data / "sdss-bulge-disc", []
    with open(directory / "published.csv") as file:
        published = list(csv.DictReader(file))
    for spiral in published:
        with fits.open(directory / f"{spiral['id']}.fits") as hdus:
            image, psf, mask = (hdus[name].data for name in (0, "PSF", "MASK"))
            rows.append(splusdist.fit_structure(image, psf, None, mask, SDSS_PIXEL_SCALE))
    print(f"{len(rows)} SDSS spirals against Simard et al. 2011; a null is an infinite error")
    print_two_component_fraction(rows)
    fraction_errors = get_column(rows, "bulge_fraction") - get_column(published, "bulge_fraction_r")
    radius_errors = get_column(rows, "disc_rhalf") / get_column(published, "disc_rhalf") - 1
    mag_errors = get_column(rows, "mag_total") - get_column(published, "mag_r")
    for name, errors, limit in (
        ("bulge fraction", fraction_errors, 0.08),
        ("relative disc radius", radius_errors, 0.1),
        ("magnitude", mag_errors, 0.1),
    ):
        print_score(f"{name}: median difference", np.nanmedian(errors), -limit, limit)
        print_score(f"{name}: median absolute difference", compute_median_error(errors), high=limit)
    coverage = np.mean(abs(mag_errors) < get_column(rows, "mag_total_err"))
    print_score("magnitudes that differ by under mag_total_err", coverage, format_spec=".0%")


SECTIONS = {
    "two": score_two_components,
    "one": score_one_component,
    "gradients": score_gradients,
    "stages": score_stages,
    "twelve": score_twelve_bands,
    "real": score_real_spirals,
}

if __name__ == "__main__":
    parser = build_parser(__doc__, 200)
    parser.add_argument("--data", type=Path, help="the directory that contains sdss-bulge-disc")
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=list(SECTIONS))
    arguments = parser.parse_args()
    for section in arguments.only:
        SECTIONS[section](arguments)
