"""Time a run on as many tiny fields as the survey's footprint has.

    python -m benchmarks.pipeline.footprint DIRECTORY

Runs `splusdist run --until measure` on 470 and on 4,700 fields, with separate scheduler and worker
processes, and prints each process's peak memory and the CPU time per field. A field is one small
r image with one galaxy. The fields lie in rows across RA = 0, and every tenth duplicates the
galaxy of the previous one. DIRECTORY caches the images.

With `--full IMAGES`, a simulated full field, it instead prints the scheduler's CPU time relative
to the workers', on six copies of that field.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil
from astropy.io import fits

from splusdist.dask_runtime.kernel_cache import ensure_kernels_compiled
from splusdist.simulation.fields import ZERO_POINTS_FILE
from splusdist.storage.directory import Directory
from splusdist.stores.run.manifest import commit_manifest, read_latest_manifest

FIELD_SIZE_PX, PIXEL_SCALE_DEG = 48, 0.55 / 3600
FIELD_SPACING_DEG, FIELDS_PER_ROW = 1.4, 100
DUPLICATE_INTERVAL = 10
COMMAND = [sys.executable, "-m", "splusdist"]
WORKER_ENV = Path(__file__).resolve().parents[2] / "deploy/worker.env"


def write_fields(directory: Path, count: int) -> None:
    y, x = np.mgrid[:FIELD_SIZE_PX, :FIELD_SIZE_PX] - (FIELD_SIZE_PX - 1) / 2
    galaxy = 40 * np.exp(-np.hypot(x, 1.3 * y) / 2.0)
    directory.mkdir(parents=True, exist_ok=True)
    for index in range(count):
        if (path := directory / f"TINY-{index:04}_R.fits").exists():
            continue
        row, column = divmod(
            index - (index % DUPLICATE_INTERVAL == DUPLICATE_INTERVAL - 1), FIELDS_PER_ROW
        )
        cards = {"OBJECT": f"TINY-{index:04}", "FILTER": "R", "MAGZP": 23.0, "GAIN": 100.0}
        cards |= {
            "CTYPE1": "RA---TAN",
            "CRVAL1": (column - FIELDS_PER_ROW / 2) * FIELD_SPACING_DEG % 360,
        }
        cards |= {
            "CTYPE2": "DEC--TAN",
            "CRVAL2": -row * FIELD_SPACING_DEG,
            "CD1_1": -PIXEL_SCALE_DEG,
            "CD2_2": PIXEL_SCALE_DEG,
        }
        cards |= dict.fromkeys(("CRPIX1", "CRPIX2"), (FIELD_SIZE_PX + 1) / 2)
        cards |= {"FWHMMEAN": 1.1, "FWHMBETA": 3.0}
        pixels = galaxy + np.random.default_rng(index).normal(size=galaxy.shape)
        fits.writeto(path, pixels.astype(np.float32), fits.Header(list(cards.items())))


@contextmanager
def start_cluster(directory: Path, worker_count: int) -> Iterator[tuple[str, list[psutil.Popen]]]:
    """Yield the scheduler's address, and its process followed by the workers'."""
    (scheduler_file := directory / "scheduler.json").unlink(missing_ok=True)
    dask = [sys.executable, "-m", "dask"]
    common_options = [
        "--host",
        "127.0.0.1",
        "--scheduler-file",
        str(scheduler_file),
        "--no-dashboard",
    ]
    common_options += ["--dashboard-address", "127.0.0.1:0"]
    commands = [[*dask, "scheduler", "--port", "0", *common_options]]
    commands += [[*dask, "worker", "--nthreads", "1", "--no-nanny", *common_options]] * worker_count
    with_worker_env = ["sh", "-c", '. "$0" && exec "$@"', WORKER_ENV]
    with (directory / "cluster.log").open("w") as log:
        processes = [
            psutil.Popen([*with_worker_env, *arguments], stderr=log) for arguments in commands
        ]
    try:
        while not (scheduler_file.exists() and scheduler_file.read_text().endswith("}")):
            if processes[0].poll() is not None:
                raise SystemExit(f"the scheduler did not start: see {log.name}")
            time.sleep(0.2)
        yield json.loads(scheduler_file.read_text())["address"], processes
    finally:
        for process in processes:
            process.kill()


def read_usage(process: psutil.Process) -> tuple[float, float]:
    """Return the CPU seconds and peak megabytes of a running process."""
    peak = Path(f"/proc/{process.pid}/status").read_text().split("VmHWM:")[1].split()[0]
    return sum(process.cpu_times()[:2]), int(peak) / 1024


def run_client(*arguments: object) -> tuple[float, float]:
    """Run the command, and return its CPU seconds and peak megabytes."""
    process = subprocess.Popen([*COMMAND, *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, resource_usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"splusdist {arguments[0]} failed")
    return resource_usage.ru_utime + resource_usage.ru_stime, resource_usage.ru_maxrss / 1024


def measure_run(directory: Path, field_count: int, worker_count: int) -> dict[str, float]:
    images, output_directory = directory / f"images-{field_count}", directory / f"out-{field_count}"
    write_fields(images, field_count)
    shutil.rmtree(output_directory, ignore_errors=True)
    with start_cluster(directory, worker_count) as (address, processes):
        run_arguments = (
            "run",
            images,
            "-o",
            output_directory,
            "--until",
            "measure",
            "--scheduler",
            address,
        )
        client_usage = run_client(*run_arguments)
        scheduler, *worker_usages = map(read_usage, processes)
        repeat_seconds, _ = run_client(*run_arguments)
    worker_seconds = sum(seconds for seconds, _ in worker_usages)
    total_seconds = client_usage[0] + scheduler[0] + worker_seconds
    manifest = read_latest_manifest(Directory(str(output_directory)))
    assert manifest and manifest.row_count == field_count - field_count // DUPLICATE_INTERVAL, (
        "duplicate rows"
    )
    return {
        "CPU ms per field, all processes": 1e3 * total_seconds / field_count,
        "  of the client": 1e3 * client_usage[0] / field_count,
        "  of the scheduler": 1e3 * scheduler[0] / field_count,
        "peak MB, client": client_usage[1],
        "peak MB, scheduler": scheduler[1],
        "peak MB, a worker": max(peak for _, peak in worker_usages),
        "repeat, % of the run's CPU time": 100 * repeat_seconds / total_seconds,
        "CPU s of a query, 12 inputs per field": time_query_with_all_bands(output_directory),
    }


def measure_scheduler_fraction(
    directory: Path, field: Path, worker_count: int, copy_count: int = 6
) -> float:
    with (
        TemporaryDirectory(dir=directory) as scratch_directory,
        start_cluster(directory, worker_count) as (address, processes),
    ):
        (images := Path(scratch_directory, "images")).mkdir()
        for index, path in product(range(copy_count), field.glob("*.fz")):
            copy = shutil.copy(path, images / f"COPY-{index}_{path.name.partition('_')[2]}")
            with fits.open(copy, "update", disable_image_compression=True) as hdus:
                hdus[1].header.update(OBJECT=f"COPY-{index}", CRVAL1=10.0 * index)
        header, row = (field / ZERO_POINTS_FILE).read_text().splitlines()
        rows = [f"COPY-{index},{row.partition(',')[2]}" for index in range(copy_count)]
        (table := images / ZERO_POINTS_FILE).write_text("\n".join([header, *rows]))
        run_arguments = "--zero-points", table, "--drop-cubes", "--scheduler", address, "-o"
        run_client(
            "run",
            images / "COPY-0_U_*",
            "--until",
            "measure",
            *run_arguments,
            Path(scratch_directory, "start"),
        )
        before = np.array([read_usage(process)[0] for process in processes])
        run_client("run", images, *run_arguments, Path(scratch_directory, "out"))
        scheduler, *worker_usages = [read_usage(process)[0] for process in processes] - before
    return scheduler / sum(worker_usages)


def time_query_with_all_bands(output_directory: Path) -> float:
    """Return a query's CPU seconds on a new version that lists 12 inputs per field."""
    manifest = read_latest_manifest(run_directory := Directory(str(output_directory)))
    assert manifest
    patches = {
        name: patch.model_copy(update={"inputs": 12 * patch.inputs})
        for name, patch in manifest.patches.items()
    }
    update = {"version": manifest.version + 1, "patches": patches}
    commit_manifest(run_directory, manifest.model_copy(update=update))
    return run_client("query", output_directory, "SELECT count(*), avg(mag_r) FROM galaxies")[0]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--fields", type=int, nargs="+", default=[470, 4700])
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--full", type=Path, metavar="IMAGES")
    args = parser.parse_args()
    ensure_kernels_compiled()
    if args.full:
        fraction = measure_scheduler_fraction(args.directory.resolve(), args.full, args.workers)
        print(f"The scheduler uses {fraction:.3%} of the workers' CPU time (target: under 0.1%)")
        sys.exit()
    for count in args.fields:
        print(f"{count} fields")
        for name, value in measure_run(args.directory.resolve(), count, args.workers).items():
            print(f"  {name:40}{value:8.1f}", flush=True)
