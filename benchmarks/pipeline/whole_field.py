"""Time the pipeline on one full simulated field, compared with a baseline of existing tools.

    python -m benchmarks.pipeline.whole_field DIRECTORY [--field IMAGES] [--sample 40]

DIRECTORY caches the field, unless IMAGES contains one. The baseline is astropy sections, a sep
mask, statmorph in 12 bands and an eager EfficientNet-B2. It is timed on a sample spread evenly
over the catalogue's magnitudes, and is given the positions that the pipeline detects.
"""

import argparse
import os
import shutil
import subprocess
import sys
import time
import warnings
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np
import psutil
import sep
import statmorph
import torch
from astropy.io import fits

import splusdist
from benchmarks.scoring import get_column, match_sources, print_score, read_simulated_galaxies
from splusdist.core.bands import BANDS
from splusdist.kernels.image.psf import render_moffat
from splusdist.networks.network import build_encoder
from splusdist.simulation.fields import TRUTH_FILE, ZERO_POINTS_FILE, simulate_fields
from splusdist.simulation.frames import FULL_SIZE

STAMP_SIZE_PX = 256
SURVEY_FIELD_COUNT = 4700
STAMPS_SCRIPT = """
import os, sys, splusdist
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
run, batch = splusdist.open_run(sys.argv[1]), int(sys.argv[2])
ids = run.catalogue(["id"])["id"].to_pylist()
for first in range(0, len(ids), batch):
    run.stamps(ids[first : first + batch], 256)
"""


def time_run(field, output_directory, worker_count):
    """Return the seconds of `splusdist run` on one core per worker, and a worker's peak bytes."""
    cores = sorted(os.sched_getaffinity(0))[:worker_count]
    command = [sys.executable, "-m", "splusdist", "run", field, "-o", output_directory]
    command += ["--zero-points", field / ZERO_POINTS_FILE, "--workers", str(worker_count)]
    start_time, peak_bytes = time.perf_counter(), 0
    client = psutil.Popen(
        command, stdout=subprocess.DEVNULL, preexec_fn=lambda: os.sched_setaffinity(0, cores)
    )
    while True:
        with suppress(psutil.TimeoutExpired):
            assert client.wait(0.5) == 0
            return time.perf_counter() - start_time, peak_bytes
        for child in client.children(recursive=True):
            with suppress(OSError, IndexError):
                status = Path(f"/proc/{child.pid}/status").read_text()
                peak_bytes = max(peak_bytes, 1024 * int(status.split("VmHWM:")[1].split()[0]))


def read_sections(images, galaxy):
    y0, x0 = (round(galaxy[axis]) - STAMP_SIZE_PX // 2 for axis in "yx")
    return np.array(
        [hdu.section[y0 : y0 + STAMP_SIZE_PX, x0 : x0 + STAMP_SIZE_PX] for hdu in images],
        np.float32,
    )


def segment_with_sep(stamp):
    sky = sep.Background(stamp)
    labels = sep.extract(stamp - sky.back(), 1.5, err=sky.globalrms, segmentation_map=True)[1]
    target_label = labels[STAMP_SIZE_PX // 2, STAMP_SIZE_PX // 2] or -1
    return (labels == target_label).astype(int), (labels > 0) & (labels != target_label)


def time_baseline(images, galaxies):
    """Return the mean seconds per galaxy of each step of the baseline."""
    network, seconds = build_encoder("efficientnet_b2", 3).eval(), np.zeros(4)
    gri_indices = [list(BANDS).index(band) for band in "gri"]
    psfs = [
        render_moffat(hdu.header["OAJ PRO FWHMMEAN"] / 0.55, hdu.header["OAJ PRO FWHMBETA"], 31)
        for hdu in images
    ]
    for galaxy in galaxies:
        times = [time.perf_counter()]
        stamps = read_sections(images, galaxy)
        times.append(time.perf_counter())
        segment, mask = segment_with_sep(stamps[gri_indices[1]])
        times.append(time.perf_counter())
        for stamp, hdu, psf in zip(stamps, images, psfs, strict=True):
            with warnings.catch_warnings(action="ignore"):
                statmorph.source_morphology(
                    stamp, segment, mask=mask, gain=hdu.header["GAIN"], psf=psf
                )
        times.append(time.perf_counter())
        with torch.inference_mode():
            network(torch.from_numpy(stamps[None, gri_indices]))
        seconds += np.diff([*times, time.perf_counter()])
    return dict(zip(("sections", "sep", "statmorph", "B2"), seconds / len(galaxies), strict=True))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--field", type=Path)
    parser.add_argument("--sample", type=int, default=40)
    args = parser.parse_args()
    field, output_directory = args.field or args.directory / "field", args.directory / "out"
    if not (field / TRUTH_FILE).exists():
        simulate_fields(field, size=FULL_SIZE, seed=5)
    torch.set_num_threads(1)

    seconds = {}
    for worker_count in (2, 1):
        shutil.rmtree(output_directory, ignore_errors=True)
        seconds[worker_count], peak_bytes = time_run(field, output_directory, worker_count)
        print_score(
            f"seconds with {worker_count} worker(s) on as many cores",
            seconds[worker_count],
            format_spec=".1f",
        )
        print_score("  largest memory of a worker, GB", peak_bytes / 1e9, high=2, format_spec=".2f")
    run = splusdist.open_run(output_directory)
    for stage, stage_seconds in run.manifest.seconds.items():
        print_score(f"  of which {stage}", stage_seconds, format_spec=".1f")
    print_score("two workers over one", seconds[1] / seconds[2], 1.8, format_spec=".2f")
    print_score(
        "repeating it, fraction of its time",
        time_run(field, output_directory, 1)[0] / seconds[1],
        high=0.05,
    )
    print_score(
        "core-hours for the footprint",
        SURVEY_FIELD_COUNT * seconds[1] / 3600,
        high=200,
        format_spec=".0f",
    )

    rows = run.catalogue().sort_by("mag_r").to_pylist()
    bright = [galaxy for galaxy in read_simulated_galaxies(field) if galaxy["mag"] < 18]
    fitted_fraction = np.isfinite(get_column(match_sources(bright, rows), "sersic_n_r")).mean()
    print_score("galaxies", len(rows), format_spec="d")
    print_score(f"fitted, of the {len(bright)} to r = 18", fitted_fraction, 0.99, format_spec=".1%")

    sample = [rows[int((index + 0.5) * len(rows) / args.sample)] for index in range(args.sample)]
    with ExitStack() as stack:
        files = (next(field.glob(f"*_{band.filter}_swp.fz")) for band in BANDS.values())
        steps = time_baseline([stack.enter_context(fits.open(file))[1] for file in files], sample)
    for step, galaxy_seconds in steps.items():
        print_score(
            f"baseline, seconds for the field: {step}",
            galaxy_seconds * len(rows),
            format_spec=".0f",
        )
    print_score(
        "times as fast", sum(steps.values()) * len(rows) / seconds[1], 20, format_spec=".1f"
    )

    for title, batch in (("64 at a time", 64), ("all in one array", len(rows))):
        start_time = time.perf_counter()
        subprocess.run(
            [sys.executable, "-c", STAMPS_SCRIPT, output_directory, str(batch)], check=True
        )
        galaxy_seconds = (time.perf_counter() - start_time) / len(rows)
        print_score(
            f"run.stamps from a cold start, {title}: ms each",
            1000 * galaxy_seconds,
            format_spec=".2f",
        )
        print_score(
            "  times as fast as astropy sections",
            steps["sections"] / galaxy_seconds,
            35,
            format_spec=".1f",
        )


if __name__ == "__main__":
    main()
