"""The globular cluster M2: thousands of stars on an unresolved glow, and few galaxies."""

from benchmarks.real_sky.catalogues import DEFAULT_MAG_LIMIT, is_flagged
from benchmarks.real_sky.cubes import ingest_frames
from benchmarks.scoring import print_score

MAX_CPU_SECONDS = 30.0
MAX_ROW_COUNT = 50  # three times the galaxies to r = 19.5 that the number counts give for a frame


def score_m2(options, tools):
    ingested = ingest_frames(options.data / "sdss-m2", options.cache)
    for name, run_tool in tools.items():
        rows, cpu_seconds = run_tool(ingested, DEFAULT_MAG_LIMIT)
        print(f"sdss-m2: {name}")
        print_score("rows", len(rows), high=MAX_ROW_COUNT, format_spec=".0f")
        unflagged_count = sum(not is_flagged(row) for row in rows)
        print_score("rows without a flag", unflagged_count, format_spec=".0f")
        print_score("CPU seconds", cpu_seconds, high=MAX_CPU_SECONDS, format_spec=".1f")
