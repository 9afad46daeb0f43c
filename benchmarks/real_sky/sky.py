"""The rows on uneven and offset skies, compared with those of a flat sky with the same noise."""

import numpy as np

from benchmarks.mocks import PIXEL_SCALE
from benchmarks.real_sky.catalogues import match_rows, measure_scene
from benchmarks.real_sky.scenes import SKY_PATTERNS, build_sky_scene
from benchmarks.scoring import get_column, print_score

DEFAULT_COUNT = 36
MAX_DIFFERENCE_MAG = 0.06


def score_sky(options, tools):
    count = options.count or DEFAULT_COUNT
    catalogues = {
        pattern: measure_scene(build_sky_scene(options.seed, count, pattern), tools)
        for pattern in (None, *SKY_PATTERNS)
    }
    for name, flat in catalogues[None].items():
        print(f"Residual skies, {count} galaxies: {name}")
        print_score("flat: rows", len(flat.rows), format_spec=".0f")
        for pattern in SKY_PATTERNS:
            _print_differences(pattern, flat.rows, catalogues[pattern][name].rows)
        seconds = np.mean([by_tool[name].cpu_seconds for by_tool in catalogues.values()])
        print_score("CPU seconds per sky", seconds, format_spec=".1f")


def _print_differences(pattern, flat_rows, rows):
    matches = match_rows(flat_rows, rows, PIXEL_SCALE)
    changed_count = matches.count({}) + match_rows(rows, flat_rows, PIXEL_SCALE).count({})
    print_score(f"{pattern}: rows lost or gained", changed_count, high=0, format_spec=".0f")
    for column, limit in (("mag_r", MAX_DIFFERENCE_MAG), ("sersic_mag_r", np.inf)):
        differences = abs(get_column(matches, column) - get_column(flat_rows, column))
        largest = np.fmax.reduce(differences, initial=np.nan)
        print_score(f"{pattern}: largest difference in {column}", largest, high=limit)
