"""Helpers of the accuracy benchmarks and tests: options, catalogue matching and result lines."""

import argparse
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from scipy.spatial import KDTree

import splusdist

MATCH_RADIUS_ARCSEC = 2.0


def build_parser(description, count):
    """Return a parser with the options --seed and --count, whose default is `count`."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=count, help="galaxies in each sample")
    return parser


def print_score(name, value, low=-np.inf, high=np.inf, format_spec=".3f"):
    """Print `value` and, if there is a target range, whether it is met. NaN never meets it."""
    line = f"  {name:<62}{value:>10{format_spec}}"
    if np.isfinite(low) or np.isfinite(high):
        target = f"{low:{format_spec}} to {high:{format_spec}}"
        if not np.isfinite(high - low):
            target = f"≥ {low:{format_spec}}" if np.isfinite(low) else f"≤ {high:{format_spec}}"
        line += f"   target {target:<16}{'met' if low <= value <= high else 'MISSED'}"
    print(line, flush=True)


def get_column(rows, name):
    """Return the key `name` of each dict in `rows` as floats, with NaN for null."""
    return np.array([row.get(name) for row in rows], float)


def compute_median_error(errors):
    """Return the median absolute value of `errors`, with NaN counted as infinite."""
    return np.median(np.where(np.isnan(errors), np.inf, np.abs(errors)))


def run_catalogue(input_directory):
    """Run `splusdist run --until measure` on `input_directory`, and return the rows as dicts."""
    output_directory = f"{input_directory}-run"
    command = [sys.executable, "-m", "splusdist", "run", input_directory]
    command += ["--zero-points", Path(input_directory, "zero_points.csv")]
    command += ["-o", output_directory, "--until", "measure", "--workers", "1"]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout + process.stderr
    return splusdist.open_run(output_directory).catalogue().to_pylist()


def read_simulated_galaxies(directory):
    """Read the galaxies that `splusdist simulate` wrote, adding the keys of `Mock.truth`."""
    return [
        row | {"mag": row["mag_r"], "g_i": row["mag_g"] - row["mag_i"], "n": row["sersic_n"]}
        for row in pq.read_table(Path(directory, "truth.parquet")).to_pylist()
        if row["kind"] != "star"
    ]


def compute_recovery_errors(galaxies, rows):
    """Return {quantity: (median error, limit)} for the `rows` matched to the true `galaxies`."""
    mag_errors = get_column(rows, "mag_r") - get_column(galaxies, "mag")
    colours = get_column(rows, "mag_g") - get_column(rows, "mag_i")
    n_errors = get_column(rows, "sersic_n_r") / get_column(galaxies, "n") - 1
    return {
        "position in arcsec": (compute_median_error(get_column(rows, "offset")), 0.2),
        "r": (compute_median_error(mag_errors), 0.2),
        "g - i": (compute_median_error(colours - get_column(galaxies, "g_i")), 0.02),
        "Sérsic n": (compute_median_error(n_errors), 0.1),
    }


def match_sources(sources, rows):
    """Return the nearest of `rows` to each source, with its `offset` in arcsec; {} if over 2"."""

    def compute_unit_vectors(table):
        ra, dec = (np.radians(get_column(table, name)) for name in ("ra", "dec"))
        return np.column_stack([np.cos(dec) * np.cos(ra), np.cos(dec) * np.sin(ra), np.sin(dec)])

    chords, indices = KDTree(compute_unit_vectors(rows)).query(compute_unit_vectors(sources))
    return [
        rows[index] | {"offset": offset} if offset < MATCH_RADIUS_ARCSEC else {}
        for offset, index in zip(np.degrees(chords) * 3600, indices, strict=True)
    ]
