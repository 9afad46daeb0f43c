"""The CPU time and accuracy of `fit_structure` and pysersic, on the same stamps and core.

pysersic needs its own environment: `uv venv -p 3.11 ENV && uv pip install -p ENV pysersic`.

OMP_NUM_THREADS=1 python -m benchmarks.kernels.structure_speed ENV/bin/python --seed 1
"""

import json
import os
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np

import splusdist
from benchmarks.scoring import build_parser, compute_median_error, get_column, print_score
from benchmarks.structure_mocks import simulate_structure

CROP = np.s_[0, 32:160, 32:160]  # 128 pixels in r
QUANTITIES = "bulge_fraction", "mag_total", "disc_rhalf", "bulge_rhalf", "bulge_n"


def run_splusdist(stamps):
    """Time the whole call, which also segments the stamp and fits single profiles."""
    rows = []
    for stamp in stamps:
        start = time.process_time()
        rows.append(splusdist.fit_structure(*stamp) | {"seconds": time.process_time() - start})
    return rows


def run_pysersic(python_path, stamps):
    with tempfile.TemporaryDirectory() as directory:
        stamps_path, results_path = Path(directory, "stamps.npz"), Path(directory, "results.json")
        images, psfs, sigmas = zip(*stamps, strict=True)
        np.savez(stamps_path, image=images, psf=psfs, sigma=sigmas)
        worker_path = Path(__file__).with_name("pysersic_worker.py")
        subprocess.run([python_path, "-P", worker_path, stamps_path, results_path], check=True)
        return json.loads(results_path.read_text())


def compare_fits(options):
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})  # the subprocess inherits it
    seeds = [[options.seed, index] for index in range(options.count + 1)]
    mocks = [simulate_structure(seed, "bulge_disc", "r") for seed in seeds]
    first_stamp, *stamps = [(mock.image[CROP], mock.psf[0], mock.sigma[CROP]) for mock in mocks]
    (first_row,) = run_splusdist([first_stamp])
    rows, reference_rows = run_splusdist(stamps), run_pysersic(options.python, stamps)

    seconds = get_column(rows, "seconds").mean()
    print(f"{options.count} × bulge plus disc in r, 14.5 to 16 mag, 128 pixels")
    print_score("fit_structure: CPU s of the first call of a process", first_row["seconds"])
    print_score("fit_structure: CPU s, mean", seconds, format_spec=".4f")
    for name, label in (("seconds", "with"), ("step_seconds", "without")):
        reference_seconds = get_column(reference_rows, name).mean()
        print_score(f"pysersic: CPU s {label} compilation, mean", reference_seconds)
        print_score("  times as fast", reference_seconds / seconds, 1000, format_spec=".0f")
    for name in QUANTITIES:
        truths = get_column([mock.truth for mock in mocks[1:]], name).ravel()
        scales = 1 if name in ("bulge_fraction", "mag_total") else truths
        error, reference_error = (
            compute_median_error((get_column(table, name) - truths) / scales)
            for table in (rows, reference_rows)
        )
        print_score(f"{name}: median error, at most pysersic's", error, high=reference_error)


if __name__ == "__main__":
    parser = build_parser(__doc__, count=10)
    parser.add_argument("python", help="the interpreter of an environment that has pysersic")
    compare_fits(parser.parse_args())
