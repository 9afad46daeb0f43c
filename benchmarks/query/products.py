"""CPU time and peak memory of `derive`, exports and `release`: `... products DIRECTORY ROWS`."""

import argparse
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

import splusdist
from benchmarks.query.synthetic import DEFAULT_COLUMNS, write_run
from splusdist.derived.quantities import INPUT_COLUMNS

EXPORT_QUERY = "SELECT id, ra, dec, flags, COLUMNS('^mag_') FROM galaxies"


def measure_command(title, *arguments):
    process = subprocess.Popen([sys.executable, "-m", "splusdist", *map(str, arguments)])
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    seconds = usage.ru_utime + usage.ru_stime
    print(f"{title}: {seconds:.1f} CPU s, {usage.ru_maxrss / 1e6:.2f} GB", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("rows", type=int)
    args = parser.parse_args()
    run_path, table_path = args.directory / "run", args.directory / "redshifts.parquet"
    # Every galaxy gets a fit to 12 bands, and none has two components.
    flux_columns = [name for name in INPUT_COLUMNS if not name.startswith("bulge_fraction")]
    write_run(run_path, args.rows, [*DEFAULT_COLUMNS, *flux_columns])
    ids = splusdist.open_run(run_path).catalogue(["id"])
    z = np.random.default_rng(0).uniform(0.01, 0.2, len(ids))
    pq.write_table(ids.append_column("z", [z]), table_path)
    del ids, z
    measure_command("derive", "derive", run_path, "--redshifts", table_path, "--ebv", 0)
    for extension in ("fits", "vot", "ecsv"):
        path = args.directory / f"export.{extension}"
        measure_command(extension, "query", run_path, EXPORT_QUERY, "-o", path)
        path.unlink()
    measure_command("release", "release", run_path, "-o", args.directory / "release")
    shutil.rmtree(args.directory / "release")
