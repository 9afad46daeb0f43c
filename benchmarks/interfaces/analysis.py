"""Reading a run, on disk and on S3: `python -m benchmarks.interfaces.analysis DIRECTORY`.

The demo run is small. The others are synthetic: 100,000 and 1 million rows with embeddings of 512
dimensions, 5 million rows of 52 columns, and 100,000 rows of all columns. DIRECTORY takes 5 GB.
S3 is SeaweedFS on loopback, if its `weed` is on the PATH.
"""

import multiprocessing
import os
import runpy
import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.interfaces.timing import (
    print_row,
    start_benchmark,
    time_call,
    time_command,
    time_python,
)

SQL = "SELECT morph_class, count(*), avg(mag_g - mag_r) FROM galaxies GROUP BY ALL"
DUCKDB_SCRIPT = "import duckdb, sys; duckdb.sql(sys.argv[1]).fetchall()"
ASTROPY_MATCH_SCRIPT = """
import sys, pyarrow.parquet as pq
from astropy.coordinates import SkyCoord
run_path, table_path, output_path, *columns = sys.argv[1:]
catalogue = pq.read_table(f"{run_path}/catalogue/dataset", columns=columns)
targets, galaxies = (
    SkyCoord(table["ra"].to_numpy(), table["dec"].to_numpy(), unit="deg")
    for table in (pq.read_table(table_path), catalogue)
)
indices, separations, _ = targets.match_to_catalog_sky(galaxies)
pq.write_table(catalogue.take(indices[separations.arcsec < 2]), output_path)
"""
ASTROPY_CUTOUT_SCRIPT = """
import sys, pathlib, pyarrow.parquet as pq
from astropy.io import fits
from astropy.nddata import Cutout2D
from astropy.wcs import WCS
run, directory = map(pathlib.Path, sys.argv[1:])
galaxies = pq.read_table(run / "catalogue/dataset", columns=["id", "field", "x", "y"]).to_pylist()
for file in (run / "simulated").glob("*_swp.fz"):
    pixels, header = fits.getdata(file, header=True)
    wcs = WCS(header)
    for galaxy in (g for g in galaxies if file.name.startswith(g["field"])):
        cut = Cutout2D(pixels, (galaxy["x"], galaxy["y"]), 128, wcs, mode="partial")
        fits.writeto(directory / f"{galaxy['id']}{file.stem}.fits", cut.data, cut.wcs.to_header())
"""
S3_RUN_URL = "s3://tests/run"
MAIN_COLUMNS = ["id", "ra", "dec", "mag_r", "morph_class", "p_spiral", "radius", "flags", "field"]


def write_inputs(directory):
    import pyarrow.parquet as pq

    from benchmarks.query.queries import open_or_write_run
    from benchmarks.query.synthetic import DEFAULT_COLUMNS
    from benchmarks.stores.search import make_run

    if not (directory / "demo" / "report.html").exists():
        time_command("demo", "-o", directory / "demo")
    open_or_write_run(directory / "wide", 100_000, None)
    long_run = open_or_write_run(directory / "queries" / "long-5000000", 5_000_000, DEFAULT_COLUMNS)
    for row_count in (100_000, 1_000_000):
        make_run(directory / "search" / str(row_count), row_count)
    positions = long_run.query("SELECT ra, dec + 1e-4 AS dec FROM galaxies USING SAMPLE 1000000")
    for row_count in (1000, 1_000_000):
        pq.write_table(positions[:row_count], directory / f"positions-{row_count}.parquet")


def time_commands(directory, scratch_directory):
    demo_run, wide_run, long_run = (
        directory / "demo",
        directory / "wide",
        directory / "queries" / "long-5000000",
    )
    for output_directory, input_description in ((demo_run, "72 rows"), (long_run, "5M rows")):
        duckdb_sql = SQL.replace(
            "galaxies", f"'{output_directory}/catalogue/dataset/*/*/*.parquet'"
        )
        print_row(
            "`query`",
            input_description,
            time_command("query", output_directory, SQL),
            component=("DuckDB", time_python("-c", DUCKDB_SCRIPT, duckdb_sql)),
        )
    print_row(
        "`query --cone`", "10′ of 5M rows", time_command("query", long_run, "--cone", 0, -1, 600)
    )
    cost = time_command("query", wide_run, "FROM galaxies", "-o", scratch_directory / "all.parquet")
    print_row("`query -o all.parquet`", "100,000 × all columns", cost)
    for suffix in ("csv", "fits"):
        cost = time_command(
            "query",
            long_run,
            f"SELECT {','.join(MAIN_COLUMNS)} FROM galaxies",
            "-o",
            scratch_directory / f"a.{suffix}",
        )
        print_row(f"`query -o a.{suffix}`", "5M × 9 columns", cost)
    for row_count in (1000, 1_000_000):
        table, output = (
            directory / f"positions-{row_count}.parquet",
            scratch_directory / "joined.parquet",
        )
        peer = (
            "astropy",
            time_python("-c", ASTROPY_MATCH_SCRIPT, long_run, table, output, *MAIN_COLUMNS),
        )
        print_row(
            "`match`",
            f"{row_count:,} positions, 5M rows",
            time_command("match", long_run, table, "-o", output),
            peer,
        )
    stamps = (
        "stamps",
        demo_run,
        "--where",
        "true",
        "--size",
        128,
        "-o",
        scratch_directory / "stamps",
    )
    peer = (
        "astropy's Cutout2D",
        time_python("-c", ASTROPY_CUTOUT_SCRIPT, demo_run, scratch_directory),
    )
    print_row("`stamps`", "72 galaxies, 12 bands", time_command(*stamps), peer)
    print_row("`stamps --format png`", "72 galaxies", time_command(*stamps, "--format", "png"))
    for output_directory, input_description in (
        (demo_run, "72 rows"),
        (long_run, "5M rows, no cubes"),
    ):
        print_row(
            "`report`",
            input_description,
            time_command("report", output_directory, "-o", scratch_directory / "report.html"),
        )
    search_directory = directory / "search" / "100000"
    print_row(
        "`index`",
        "100,000 × 512",
        time_command("index", search_directory / "embeddings", "-o", scratch_directory / "index"),
    )
    shutil.rmtree(search_directory / "run" / "neighbours", ignore_errors=True)
    print_row("`neighbours`", "100,000 × 512", time_command("neighbours", search_directory / "run"))
    for output_directory, input_description in (
        (demo_run, "72 rows"),
        (directory / "search" / "1000000" / "run", "1M rows"),
    ):
        print_row(
            "`similar --id`",
            input_description,
            time_command(
                "similar",
                output_directory,
                "--id",
                query_first_id(output_directory, scratch_directory),
            ),
        )


def query_first_id(output_directory, scratch_directory):
    statement = "SELECT id FROM galaxies WHERE p_spiral NOT NULL LIMIT 1"
    time_command("query", output_directory, statement, "-o", scratch_directory / "id.csv")
    return (scratch_directory / "id.csv").read_text().split()[1].strip('"')


def time_methods(url, input_description, method_prefixes):
    """Time each method's first call on a newly opened run, then calls with other galaxies."""
    import numpy as np

    from splusdist import open_run

    sample = open_run(url).query("SELECT id, ra, dec FROM galaxies WHERE p_spiral NOT NULL")
    rng = np.random.default_rng(0)

    def sample_rows(count):
        return sample.take(rng.choice(len(sample), min(count, len(sample)), replace=False))

    def call_with_next_table(function, run, tables):
        function(run, next(tables))

    calls = {
        "count(where)": (0, lambda run, _: run.count("mag_r < 17")),
        "catalogue(9 columns)": (0, lambda run, _: run.catalogue(MAIN_COLUMNS)),
        "query(sql)": (0, lambda run, _: run.query(SQL)),
        "cone(10′)": (
            1,
            lambda run, rows: run.cone(rows["ra"][0].as_py(), rows["dec"][0].as_py(), 600),
        ),
        "rows(10 ids)": (10, lambda run, rows: run.rows(rows)),
        "rows(100,000 ids, 9 columns)": (100_000, lambda run, rows: run.rows(rows, MAIN_COLUMNS)),
        "match(1,000 positions)": (1000, lambda run, rows: run.match(rows)),
        "similar(id)": (1, lambda run, rows: run.similar(rows)),
        "similar(id, where)": (1, lambda run, rows: run.similar(rows, 10, "mag_r < 17")),
        "strangest()": (0, lambda run, _: run.strangest()),
        "embeddings(100,000 ids)": (100_000, lambda run, rows: run.embeddings(rows)),
        "index.vectors(1,000 ids)": (1000, lambda run, rows: run.index.vectors(rows["id"])),
        "pictures(20 ids)": (20, lambda run, rows: run.pictures(rows)),
        "mask(id)": (1, lambda run, rows: run.mask(rows["id"][0].as_py())),
        "cube(field)": (0, lambda run, _: run.cube(run.fields[0])),
    }
    for name, (count, function) in calls.items():
        if name.startswith(method_prefixes):
            function(open_run(url), sample_rows(count))  # warms up the imports
            run, tables = open_run(url), iter([sample_rows(count) for _ in range(4)])
            call_method = partial(call_with_next_table, function, run, tables)
            first_cost, later_cost = time_call(call_method), time_call(call_method, 3)
            print_row(
                f"`run.{name}`", f"{input_description} (the first call: {first_cost})", later_cost
            )


def upload_run(output_directory):
    import s3fs

    for part in ("versions", "partitions", "index"):
        s3fs.S3FileSystem().put(
            f"{(Path(output_directory) / part).resolve()}/", f"{S3_RUN_URL}/{part}/", recursive=True
        )


def run_in_subprocess(function, *arguments):
    """Run in a child process, since a command's peak memory includes this process's size."""
    process = multiprocessing.get_context("spawn").Process(target=function, args=arguments)
    process.start()
    process.join()
    assert process.exitcode == 0


def time_on_s3(output_directory, scratch_directory):
    server = runpy.run_path(Path(__file__).parents[2] / "tests" / "s3.py")["SeaweedServer"](
        scratch_directory
    )
    os.environ.update(server.environment, XDG_CACHE_HOME=str(scratch_directory / "cache"))
    server.start()
    try:
        server.wait_until_ready()
        run_in_subprocess(upload_run, output_directory)
        input_description, galaxy_id = (
            "1M rows on S3",
            query_first_id(output_directory, scratch_directory),
        )
        print_row("`query`", input_description, time_command("query", S3_RUN_URL, SQL))
        print_row(
            "`similar --id`, which fetches the index",
            input_description,
            time_command("similar", S3_RUN_URL, "--id", galaxy_id),
        )
        print_row(
            "`similar --id`, again",
            input_description,
            time_command("similar", S3_RUN_URL, "--id", galaxy_id),
        )
        run_in_subprocess(
            time_methods,
            S3_RUN_URL,
            input_description,
            ("query", "cone", "rows(10 ", "match", "similar"),
        )
    finally:
        server.kill()


def time_on_disk(directory):
    long_run, common_methods = directory / "queries" / "long-5000000", ("query", "cone", "rows(10 ")
    time_methods(directory / "demo", "72 rows", ("query", "rows(10 ", "pictures", "mask", "cube"))
    time_methods(long_run, "5M rows", (*common_methods, "count", "catalogue", "rows", "match"))
    time_methods(directory / "wide", "100,000 × all columns", common_methods)
    time_methods(directory / "search" / "100000" / "run", "100,000 rows", ("strangest",))
    time_methods(
        directory / "search" / "1000000" / "run", "1M rows", ("similar", "embeddings", "index")
    )


if __name__ == "__main__":
    directory = start_benchmark(__doc__)
    sys.stdout.flush()
    if not (directory / "positions-1000000.parquet").exists():
        run_in_subprocess(write_inputs, directory)
    with tempfile.TemporaryDirectory(dir=directory) as scratch_directory:
        time_commands(directory, Path(scratch_directory))
        run_in_subprocess(time_on_disk, directory)
        if shutil.which("weed"):
            time_on_s3(directory / "search" / "1000000" / "run", Path(scratch_directory))
