"""`run`, `status` and `verify` on cut-outs, on a million targets and on S3.

python -m benchmarks.interfaces.pipeline DIRECTORY

The S3 rows need SeaweedFS's `weed`. Whole fields are timed by `benchmarks.pipeline.whole_field`.
"""

import os
import runpy
import shutil
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from astropy.io import fits

from benchmarks.interfaces.timing import print_row, start_benchmark, time_command, time_python
from splusdist.core.bands import BANDS

CUTOUT_SIZE_PX, PIXEL_SCALE_DEG = 128, 0.55 / 3600
CUTOUT_COUNT, TARGET_COUNT = 1000, 1_000_000
IMPORT_SCRIPT = "import astropy.wcs, distributed, numba, pandas, torch, zarr"
CHECKSUM_SCRIPT = """
import pathlib, sys, zlib
for path in pathlib.Path(sys.argv[1]).rglob("*"):
    path.is_file() and zlib.crc32(path.read_bytes())
"""


def write_cutouts(directory, count):
    """Write cut-outs with an exponential galaxy of the survey's colours, ten per field."""
    (y, x), rng = (
        np.mgrid[:CUTOUT_SIZE_PX, :CUTOUT_SIZE_PX] - (CUTOUT_SIZE_PX - 1) / 2,
        np.random.default_rng(0),
    )
    directory.mkdir()
    for index in range(count):
        peak, flattening, scale_length = rng.uniform((10, 1, 2), (40, 2, 5))
        galaxy = peak * np.exp(-np.hypot(x, flattening * y) / scale_length)
        field, index_in_field = divmod(index, 10)
        cards = {"OBJECT": f"CUT-{field:04}", "MAGZP": 23.0, "GAIN": 100.0, "FWHMMEAN": 1.2}
        cards |= {"CTYPE1": "RA---TAN", "CRVAL1": 1.4 * field, "CRPIX1": 500.0 * index_in_field}
        cards |= {"CTYPE2": "DEC--TAN", "CRVAL2": -1.0, "CRPIX2": 0.0}
        cards |= {"CD1_1": -PIXEL_SCALE_DEG, "CD2_2": PIXEL_SCALE_DEG}
        for band, flux_scale in zip(BANDS.values(), np.linspace(0.1, 1.4, len(BANDS)), strict=True):
            pixels = (flux_scale * galaxy + rng.normal(size=galaxy.shape)).astype(np.float32)
            header = fits.Header([*cards.items(), ("FILTER", band.filter)])
            fits.writeto(directory / f"galaxy{index:04}_{band.filter}.fits", pixels, header)


def write_targets(path, count):
    """Write targets over the whole sky, like a survey's catalogue applied to a few fields."""
    rng = np.random.default_rng(0)
    ra, dec = rng.uniform(0, 360, count), np.degrees(np.arcsin(rng.uniform(-1, 1, count)))
    ra[0], dec[0] = (
        360 - CUTOUT_SIZE_PX / 2 * PIXEL_SCALE_DEG,
        CUTOUT_SIZE_PX / 2 * PIXEL_SCALE_DEG - 1,
    )  # the first cut-out's galaxy
    rows = np.column_stack([np.arange(count), ra, dec])
    np.savetxt(path, rows, "T%d,%.6f,%.6f", header="id,ra,dec", comments="")


def ensure_path(path, write, count):
    if not path.exists():
        write(temporary_path := path.with_name(f"draft-{path.name}"), count)
        temporary_path.rename(path)
    return path


def time_fresh_run(output_directory, *arguments):
    shutil.rmtree(output_directory, ignore_errors=True)
    return time_command("run", *arguments, "-o", output_directory)


@contextmanager
def start_s3_server():
    """Yield the filesystem of a SeaweedFS server on loopback, which has the bucket `tests`."""
    s3_helpers = runpy.run_path(str(Path(__file__).parents[2] / "tests/s3.py"))
    with TemporaryDirectory() as data_directory:
        server = s3_helpers["SeaweedServer"](Path(data_directory))
        os.environ.update(server.environment)
        server.start()
        try:
            server.wait_until_ready()
            yield s3_helpers["S3FileSystem"]()
        finally:
            server.kill()


def main():
    directory = start_benchmark(__doc__)
    images, output_directory = (
        ensure_path(directory / "cut-outs", write_cutouts, CUTOUT_COUNT),
        directory / "out",
    )
    one_galaxy, ten_galaxies = images / "galaxy0000_*", images / "galaxy000?_*"
    time_fresh_run(output_directory, one_galaxy)  # compiles the kernels if necessary

    libraries = "importing its libraries", time_python("-c", IMPORT_SCRIPT)
    print_row(
        "`run`",
        "One galaxy's 12 cut-outs",
        time_fresh_run(output_directory, one_galaxy),
        component=libraries,
    )
    for count in (TARGET_COUNT // 10, TARGET_COUNT):
        targets = ensure_path(directory / f"targets-{count}.csv", write_targets, count)
        cost = time_fresh_run(output_directory, one_galaxy, "--targets", targets)
        print_row("`run --targets`", f"{count:,}, all but one off the images", cost)

    print_row(
        "`run`",
        "10 galaxies' cut-outs",
        disk_cost := time_fresh_run(output_directory, ten_galaxies),
    )
    if shutil.which("weed"):
        with start_s3_server() as fs:
            fs.put(str(ten_galaxies), "tests/in/")
            cost = time_command("run", "s3://tests/in", "-o", "s3://tests/out")
            print_row("`run`", "The same from and to S3", cost, component=("on disk", disk_cost))
            for name in ("status", "verify"):
                component = "on disk", time_command(name, output_directory)
                print_row(
                    f"`{name}`",
                    "That run on S3",
                    time_command(name, "s3://tests/out"),
                    component=component,
                )

    print_row(
        "`run`", f"{CUTOUT_COUNT:,} galaxies' cut-outs", time_fresh_run(output_directory, images)
    )
    print_row(
        "`run`", "The same again, finished", time_command("run", images, "-o", output_directory)
    )
    print_row("`status`", "That run", time_command("status", output_directory))
    print_row(
        "`verify`",
        "That run",
        time_command("verify", output_directory),
        component=("CRC-32", time_python("-c", CHECKSUM_SCRIPT, output_directory)),
    )
    shutil.rmtree(output_directory)


if __name__ == "__main__":
    main()
