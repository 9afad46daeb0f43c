"""Time the ingest of a whole field, compared with astropy's decoding alone.

python -m benchmarks.pipeline.ingest DIRECTORY [--field IMAGES]

DIRECTORY caches the simulated field, unless IMAGES contains one.
"""

import argparse
import re
import shutil
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from astropy.io import fits

from benchmarks.interfaces.inputs import replace_card
from splusdist.core.settings import Settings
from splusdist.pipeline.plan import make_plan
from splusdist.simulation.fields import simulate_fields
from splusdist.simulation.frames import FULL_SIZE
from splusdist.stages.ingest import ingest_patch


def measure_in_subprocess(function, *arguments):
    """Return the seconds and peak GB of a call in a new process."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(measure_call, function, *arguments).result()


def measure_call(function, *arguments):
    start_time = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start_time, read_peak_memory_gb()


def read_peak_memory_gb():
    """Return this process's peak resident memory; getrusage would report the parent's."""
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024e-9


def decode_images(images):
    for path in images.glob("*_swp.fz"):
        fits.getdata(path)


def make_cube(images, cube):
    shutil.rmtree(cube, ignore_errors=True)
    (job,) = make_plan([images], Settings(uncalibrated=True)).jobs
    ingest_patch(str(cube), job.patch, (22.5,) * len(job.patch.images))


def sum_file_sizes(paths):
    return sum(path.stat().st_size for path in paths if path.is_file())


def time_ingest(images, directory):
    simulate_fields(directory / "small", size=256, bands=["r"])
    make_cube(directory / "small", directory / "cube")  # compiles the kernels
    astropy_seconds, _ = measure_in_subprocess(decode_images, images)
    ingest_seconds, peak_gb = measure_in_subprocess(make_cube, images, directory / "cube")
    ratio = sum_file_sizes((directory / "cube").rglob("*")) / sum_file_sizes(
        images.glob("*_swp.fz")
    )
    print(
        f"Ingest {ingest_seconds:.1f} s, astropy's decoding {astropy_seconds:.1f} s: "
        f"{ingest_seconds / astropy_seconds:.2f}× (target ≤ 2)"
    )
    print(f"Cube {ratio:.2f}× the input (target ≤ 2); peak memory {peak_gb:.2f} GB (target < 2)")


def time_regridding(images, directory):
    """Time an ingest in which g is offset from r by half a pixel."""
    shifted_directory = directory / "shifted"
    shifted_directory.mkdir(exist_ok=True)
    for path in images.glob("*_swp.fz"):
        (shifted_directory / path.name).unlink(missing_ok=True)
        if "_G_" in path.name:
            (shifted_directory / path.name).write_bytes(
                replace_card(path.read_bytes(), "CRPIX1", FULL_SIZE / 2)
            )
        else:
            (shifted_directory / path.name).symlink_to(path.resolve())
    seconds, peak_gb = measure_in_subprocess(make_cube, shifted_directory, directory / "cube")
    print(f"With one band resampled: {seconds:.1f} s; peak memory {peak_gb:.2f} GB (target < 2)")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--field", type=Path, help="a simulated full field, made earlier")
    args = parser.parse_args()
    field = args.field or args.directory / "field"
    args.directory.mkdir(parents=True, exist_ok=True)
    if not (field / "truth.parquet").exists():
        simulate_fields(field, size=FULL_SIZE)
    time_ingest(field, args.directory)
    time_regridding(field, args.directory)
    shutil.rmtree(args.directory / "cube", ignore_errors=True)
