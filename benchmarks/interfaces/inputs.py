"""Finding and planning images, reading targets, ingest, `run.cube` and `run.stamps`.

python -m benchmarks.interfaces.inputs DIRECTORY

A peer that is slow is timed on a sample, and scaled. The S3 row needs SeaweedFS's `weed`.
"""

import os
import runpy
import shutil
import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
from astropy.coordinates import SkyCoord
from astropy.io import fits
from astropy.table import Table
from astropy.wcs import WCS

import splusdist
from benchmarks.interfaces.timing import Cost, print_row, start_benchmark, time_call, time_command
from splusdist.core.bands import BANDS
from splusdist.core.settings import Settings
from splusdist.inputs.targets import read_targets
from splusdist.pipeline.plan import make_plan
from splusdist.simulation.fields import simulate_fields
from splusdist.stages.ingest import ingest_patch

FIELD_SIZE_PX = 3000  # of the field that is ingested
FILTERS = [band.filter for band in BANDS.values()]


def ensure_path(path, write):
    """Return `path`, calling `write` to create it unless it exists."""
    if not path.exists():
        write(temporary_path := path.with_name(f"draft-{path.name}"))
        temporary_path.rename(path)
    return path


def scale_cost(cost, factor):
    return Cost(cost.seconds * factor, cost.cpu_seconds * factor)


def replace_card(content, keyword, value):
    offset = content.index(f"{keyword:8}=".encode())
    return content[:offset] + f"{keyword:8}= {value!r}".ljust(80).encode() + content[offset + 80 :]


def write_tiny_images(directory, count, filters, field_count):
    """Write patches of 32² pixels at distinct positions, with headers as long as the survey's."""
    simulate_fields(directory / ".model", size=128, galaxies=0, stars=0, bands=["r"])
    (path,) = (directory / ".model").glob("*.fz")
    image, header = fits.getdata(path, header=True)
    header.update({f"HIERARCH OAJ QC CARD{index}": index / 7 for index in range(55)}, MAGZP=23.0)
    compressed_hdu = fits.CompImageHDU(image[48:80, 48:80], header, quantize_method=1)
    compressed_hdu.writeto(path, overwrite=True)
    for index in range(count):
        cards = {
            "OBJECT": f"F{index % field_count:04}",
            "CRVAL1": index % 100 * 1.35,
            "CRVAL2": index // 100 * -0.5,
        }
        content = path.read_bytes()
        for card in cards.items():
            content = replace_card(content, *card)
        for name in filters:
            (directory / f"P{index:05}_{name}.fz").write_bytes(
                replace_card(content, "FILTER", name)
            )


def read_astropy_headers(paths, bands, **options):
    for index, path in enumerate(paths):
        header = fits.getheader(path, 1, **options)
        if index % bands == 0:
            WCS(header)


def time_planning(directory):
    for title, count, filters, field_count in (
        ("470 fields", 470, FILTERS, 470),
        ("4,700 fields", 4700, FILTERS, 4700),
        ("1,000 cut-outs of 3 fields", 1000, "GRI", 3),
        ("10,000 cut-outs of 3 fields", 10_000, "GRI", 3),
    ):
        images = ensure_path(
            directory / f"tiny-{count}",
            partial(write_tiny_images, count=count, filters=filters, field_count=field_count),
        )
        cost = time_command("run", images, "--dry-run", "-o", directory / "nothing")
        sample = sorted(images.glob("P000[01]*"))
        file_count = count * len(filters)
        peer = scale_cost(
            time_call(partial(read_astropy_headers, sample, len(filters))), file_count / len(sample)
        )
        print_row(
            "`run --dry-run`", f"{title}, {file_count:,} files", cost, ("astropy's headers", peer)
        )


def time_planning_on_s3(directory):
    with TemporaryDirectory() as server_directory:
        server = runpy.run_path(str(Path(__file__).parents[2] / "tests/s3.py"))["SeaweedServer"](
            Path(server_directory)
        )
        os.environ.update(server.environment)
        server.start()
        try:
            server.wait_until_ready()
            paths = sorted((directory / "tiny-470").glob("P000*"))
            urls = [f"s3://tests/in/{path.name}" for path in paths]
            fsspec.filesystem("s3").pipe(dict(zip(urls, map(Path.read_bytes, paths), strict=True)))
            cost = time_call(lambda: make_plan(["s3://tests/in"], Settings()))
            peer = scale_cost(
                time_call(lambda: read_astropy_headers(urls[:60], 12)), len(urls) / 60
            )
            component = "s3fs's fetch", time_call(lambda: fsspec.filesystem("s3").cat(urls))
            print_row(
                "Planning",
                f"{len(urls):,} files on S3",
                cost,
                ("astropy's headers", peer),
                component,
            )
        finally:
            server.kill()


def write_targets(path, count):
    rng, extension = np.random.default_rng(0), path.name.partition(".")[2]
    ra, dec = rng.uniform(0, 360, count).round(7), rng.uniform(-60, 0, count).round(7)
    columns = {
        "id": np.char.mod("iDR4_3_%012d", np.arange(count)).astype("S"),
        "ra": ra,
        "dec": dec,
    }
    if extension.startswith("wide"):
        columns |= {
            f"{kind}_{index}": rng.normal(18, 2, count).astype("f4")
            for index in range(48)
            for kind in ("mag", "err")
        }
    if extension.startswith("hms"):
        for name, angles in (("ra", ra / 15), ("dec", dec)):
            absolute = abs(angles)
            parts = [
                np.copysign(absolute // 1, angles),
                absolute * 60 % 60 // 1,
                absolute * 3600 % 60,
            ]
            columns[name] = [
                "{:03.0f}:{:02.0f}:{:06.3f}".format(*values) for values in zip(*parts, strict=True)
            ]
    if extension.endswith(("fits", "vot")):
        return Table(columns).write(
            path, format="fits" if extension.endswith("fits") else "votable"
        )
    table = pa.table(columns | {"id": columns["id"].astype(str)})
    if extension.endswith("parquet"):
        return pq.write_table(table, path)
    pyarrow.csv.write_csv(table, path, pyarrow.csv.WriteOptions(quoting_style="none"))
    translation = {"de.csv": (b",.", b";,"), "txt": (b",", b" ")}.get(extension, (b"", b""))
    path.write_bytes(path.read_bytes().translate(bytes.maketrans(*translation)))


def time_targets(directory):
    def read_spaced_text(path):
        return Table.read(path, format="ascii.basic", guess=False)

    def read_decimal_commas(path):
        options = pyarrow.csv.ParseOptions(delimiter=";")
        return pyarrow.csv.read_csv(
            path, None, options, pyarrow.csv.ConvertOptions(decimal_point=",")
        )

    def parse_with_skycoord(path):
        table = pyarrow.csv.read_csv(path).to_pydict()
        SkyCoord(table["ra"], table["dec"], unit=("hourangle", "deg"))

    def ensure_target_table(count, extension):
        return ensure_path(
            directory / f"targets-{count}.{extension}", partial(write_targets, count=count)
        )

    def time_comparison(count, extension):
        path = ensure_target_table(count, extension)
        if extension == "hms.csv":
            sample = time_call(partial(parse_with_skycoord, ensure_target_table(2000, extension)))
            return {"peer": ("SkyCoord", scale_cost(sample, count / 2000))}
        name, read = readers[extension.removeprefix("wide.")]
        return {"component": (f"{name}'s plain read", time_call(partial(read, path)))}

    readers = {
        "csv": ("pyarrow", pyarrow.csv.read_csv),
        "de.csv": ("pyarrow", read_decimal_commas),
        "parquet": ("pyarrow", pq.read_table),
        "txt": ("astropy", read_spaced_text),
        "fits": ("astropy", Table.read),
        "vot": ("astropy", Table.read),
    }
    for title, count, extension in (
        ("CSV", 10**5, "csv"),
        ("CSV", 10**6, "csv"),
        ("CSV with decimal commas", 10**6, "de.csv"),
        ("spaced text", 10**6, "txt"),
        ("sexagesimal CSV", 10**6, "hms.csv"),
        ("Parquet", 10**6, "parquet"),
        ("Parquet, 99 columns", 10**6, "wide.parquet"),
        ("FITS", 10**6, "fits"),
        ("FITS, 99 columns", 10**6, "wide.fits"),
        ("VOTable", 10**5, "vot"),
    ):
        cost = time_call(partial(read_targets, str(ensure_target_table(count, extension))))
        print_row(
            "Reading `--targets`",
            f"{count:,} rows of {title}",
            cost,
            **time_comparison(count, extension),
        )


def decompress_field(field, directory, size=None):
    directory.mkdir()
    for path in field.glob("*_swp.fz"):
        image, header = fits.getdata(path, header=True)
        selection = image[1000 : 1000 + size, 1000 : 1000 + size] if size else image
        fits.writeto(directory / f"{path.stem}.fits", selection, header)


def time_ingest(directory, field):
    plain = ensure_path(directory / "plain", partial(decompress_field, field))
    cutout = ensure_path(directory / "cut-out", partial(decompress_field, field, size=256))
    for title, images, pattern, repeats in (
        ("a cut-out of 256²", cutout, "*.fits", 5),
        (f"{FIELD_SIZE_PX}², plain", plain, "*.fits", 3),
        (f"{FIELD_SIZE_PX}², compressed", field, "*_swp.fz", 3),
        (f"{FIELD_SIZE_PX}², compressed, with weights", field, "*.fz", 1),
    ):
        (job,) = make_plan([images / pattern], Settings(uncalibrated=True)).jobs

        def ingest_cube(patch=job.patch):
            with TemporaryDirectory(dir=directory) as cube:
                ingest_patch(cube, patch, [22.5] * len(BANDS))

        def read_with_astropy(patch=job.patch):
            for file in patch.files:
                fits.getdata(file.url).astype(np.float32)

        print_row(
            "Ingest, 12 bands",
            title,
            time_call(ingest_cube, repeats),
            component=("astropy's reading", time_call(read_with_astropy)),
        )


def time_reading_cubes(directory, field):
    def run_measure(output_directory):
        images, zero_points = field / "*_swp.fz", field / "zero_points.csv"
        time_command(
            "run",
            images,
            "--zero-points",
            zero_points,
            "--until",
            "measure",
            "--workers",
            1,
            "-o",
            output_directory,
        )

    run = splusdist.open_run(ensure_path(directory / "out", run_measure))
    galaxies = run.catalogue(["id", "x", "y"]).to_pylist()
    images = [fits.open(path)[1] for path in field.glob("*_swp.fz")]

    def read_sections(galaxy, size):
        y, x = (max(round(galaxy[axis]) - size // 2, 0) for axis in "yx")
        return np.array([image.section[y : y + size, x : x + size] for image in images])

    run.stamps([galaxies[0]["id"]]), run.cube(*run.fields).image[0, 0, 0].load()
    print_row("`run.cube`", "opening", time_call(lambda: run.cube(*run.fields), 5))
    for title, selection, peer in (
        (
            "a window of 256² in 12 bands",
            np.s_[:, 900:1156, 900:1156],
            lambda: read_sections(galaxies[0], 256),
        ),
        (f"one band of {FIELD_SIZE_PX}²", np.s_[7], lambda: images[0].section[:]),
        (
            f"12 bands of {FIELD_SIZE_PX}²",
            np.s_[:],
            lambda: np.array([image.section[:] for image in images]),
        ),
    ):
        cost = time_call(
            lambda selection=selection: run.cube(*run.fields).image[selection].values, 3
        )
        print_row("`run.cube`", title, cost, ("astropy's sections", time_call(peer)))
    for count, size in ((30, 256), (300, 256), (3000, 64)):
        ids = [galaxies[index % len(galaxies)]["id"] for index in range(count)]
        peer = scale_cost(
            time_call(lambda size=size: [read_sections(galaxy, size) for galaxy in galaxies[:5]]),
            count / 5,
        )
        time.sleep(3)  # a virtual machine reclaims freed memory, and is slow to reallocate it
        cost = time_call(partial(run.stamps, ids, size))
        time.sleep(3)
        component = time_call(partial(np.ones, (count, len(BANDS), size, size), np.float32))
        print_row(
            "`run.stamps`",
            f"{count:,} of {size}² in 12 bands",
            cost,
            ("astropy's sections", peer),
            ("filling the array", component),
        )


def main():
    directory = start_benchmark(__doc__)
    time_planning(directory)
    if shutil.which("weed"):
        time_planning_on_s3(directory)
    time_targets(directory)
    field = ensure_path(
        directory / "field", partial(simulate_fields, size=FIELD_SIZE_PX, weights=True)
    )
    time_ingest(directory, field)
    time_reading_cubes(directory, field)


if __name__ == "__main__":
    main()
