"""Time cone searches against lsdb, SQL against DuckDB, and cold starts.

Usage: `python -m benchmarks.query.queries DIR`.

DIR caches two synthetic runs (1.4 GB). One has 5 million rows of 52 columns. The other has as many
files, with few rows but all the catalogue's columns, and so measures the cost of their footers.
"""

import argparse
import glob
import subprocess
import sys
import time
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import duckdb
import numpy as np

from benchmarks.query.synthetic import DEFAULT_COLUMNS, write_run
from splusdist import InputError, open_run
from splusdist.query.run import Run

STATEMENTS = {
    "filter": "SELECT id, ra, dec, mag_r FROM galaxies WHERE mag_r < 14 AND p_spiral > 0.9",
    "group": "SELECT morph_class, count(*), avg(mag_g - mag_r) FROM galaxies GROUP BY ALL",
    "top": "SELECT id, gini_r FROM galaxies WHERE flags = 0 ORDER BY gini_r DESC LIMIT 20",
}
CONES_PER_RADIUS, REPEATS = 12, 5


def open_or_write_run(output_directory: Path, *write_arguments: Any) -> Run:
    try:
        return open_run(output_directory)
    except InputError:
        write_run(str(output_directory), *write_arguments)
        return open_run(output_directory)


def time_runners(cases: Iterable, *runners: Callable) -> np.ndarray:
    """Return each runner's median seconds. They alternate, and must return equally many rows."""
    seconds = []
    for case in cases:
        counts = set()
        for runner in runners:
            start = time.perf_counter()
            counts.add(len(runner(case)))
            seconds.append(time.perf_counter() - start)
        assert len(counts) == 1, f"{case}: {counts} rows"
    return np.median(np.reshape(seconds, (-1, len(runners))), 0)


def list_partition_urls(run: Run) -> list[str]:
    return [
        run.published.output_directory.get_url(partition.rows_path)
        for partition in run.manifest.partitions
    ]


def time_cone_searches(run: Run, centres: np.ndarray) -> None:
    import lsdb

    catalogue_url = f"{run.published.output_directory.get_url()}/catalogue"
    lsdb_catalog = lsdb.open_catalog(catalogue_url)
    run = open_run(run.published.output_directory.get_url())  # reopened, to clear its footer cache
    for radius, cone_centres in zip((60, 600, 3600), np.split(centres, 3), strict=True):
        run_seconds, *baseline_seconds = time_runners(
            [(ra, dec, radius) for ra, dec in cone_centres.tolist()],
            lambda cone: run.cone(*cone),
            lambda cone: lsdb_catalog.cone_search(*cone).compute(progress_bar=False),
            lambda cone: lsdb.open_catalog(
                catalogue_url, search_filter=lsdb.ConeSearch(*cone)
            ).compute(progress_bar=False),
        )
        print(
            f"cone of {radius:4}″: {1e3 * run_seconds:.1f} ms; "
            f"lsdb {1e3 * min(baseline_seconds):.1f} ms; "
            f"{min(baseline_seconds) / run_seconds:.1f}× as fast (target 2)"
        )


def time_statements(run: Run) -> None:
    files = [glob.escape(file) for file in list_partition_urls(run)]

    def open_connection() -> duckdb.DuckDBPyConnection:
        connection = duckdb.connect()
        connection.execute("SET parquet_metadata_cache = true")  # as in splusdist
        connection.read_parquet(files, hive_partitioning=False).create_view("galaxies")
        return connection

    url, connection = run.published.output_directory.get_url(), open_connection()
    print(f"open_run, once: {1e3 * time_runners([url] * 3, lambda url: [open_run(url)])[0]:.0f} ms")
    for name, statement in STATEMENTS.items():
        cold_runs = [open_run(url) for _ in range(REPEATS)]
        seconds = time_runners(
            [statement] * REPEATS,
            run.query,
            lambda sql: connection.sql(sql).to_arrow_table(),
            lambda sql, cold_runs=cold_runs: cold_runs.pop().query(sql),
            lambda sql: open_connection().sql(sql).to_arrow_table(),
        )
        for state, (run_seconds, baseline_seconds) in zip(
            ("warm", "first after open_run"), seconds.reshape(2, 2), strict=True
        ):
            print(
                f"SQL, {name}, {state}: {1e3 * run_seconds:.0f} ms; "
                f"DuckDB {1e3 * baseline_seconds:.0f} ms; "
                f"{run_seconds / baseline_seconds:.2f}× the cost (target 1.2)"
            )


def time_command(*arguments: object, repeats: int = 3) -> float:
    command_line = [sys.executable, "-m", "splusdist", *map(str, arguments)]
    return time_runners(
        range(repeats),
        lambda _: subprocess.run(command_line, check=True, capture_output=True).stdout,
    )[0]


def time_cold_starts(run: Run, centre: np.ndarray) -> None:
    output_directory = run.published.output_directory.get_url()
    shape = f"{run.manifest.row_count:,} × {len(run.schema):,}"
    scan_seconds = time_command("query", output_directory, STATEMENTS["top"])
    cone_seconds = time_command("query", output_directory, "--cone", *centre.round(4), 600)
    print(
        f"cold `query`, {shape} in {len(list_partition_urls(run))} files: "
        f"SQL {scan_seconds:.2f} s, cone {cone_seconds:.2f} s (target 2)"
    )


def time_lookups_and_report(run: Run, directory: Path, rng: np.random.Generator) -> None:
    sample = run.catalogue(["id", "ra", "dec"], "hash(id) % 50 = 0")
    id_lists = rng.choice(sample["id"].to_numpy(), (20, 10))
    one_row_seconds = time_runners(id_lists[:, :1], run.rows)[0]
    # Each call uses a new Run, which has no cached partitions.
    cold_runs = [open_run(run.published.output_directory.get_url()) for _ in range(REPEATS)]
    ten_rows_seconds = time_runners(
        id_lists[:REPEATS], lambda ids: cold_runs.pop().rows(ids, run.main_columns)
    )[0]
    print(
        f"by id: one whole row {1e3 * one_row_seconds:.0f} ms; "
        f"ten scattered rows {1e3 * ten_rows_seconds:.0f} ms"
    )
    print(f"match of {len(sample):,} positions: {time_runners([sample], run.match)[0]:.1f} s")
    seconds = time_command(
        "report",
        run.published.output_directory.get_url(),
        "-o",
        directory / "report.html",
        repeats=1,
    )
    print(f"cold `report`, without cubes: {seconds:.1f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--rows", type=int, default=5_000_000)
    args, rng = parser.parse_args(), np.random.default_rng(0)
    warnings.simplefilter("ignore")
    long_run = open_or_write_run(
        args.directory / f"long-{args.rows}", args.rows, DEFAULT_COLUMNS, 50_000
    )
    wide_run = open_or_write_run(args.directory / f"wide-{args.rows}", args.rows // 80, None, 470)
    for run in (long_run, wide_run):
        positions = run.catalogue(["ra", "dec"]).take(
            rng.integers(run.manifest.row_count, size=3 * CONES_PER_RADIUS)
        )
        centres = np.column_stack(positions.columns)
        time_cold_starts(run, centres[0])
        if run is long_run:
            time_cone_searches(run, centres)
            time_statements(run)
            time_lookups_and_report(run, args.directory, rng)


if __name__ == "__main__":
    main()
