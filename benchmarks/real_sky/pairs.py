"""Close pairs of galaxies, compared with the same galaxies drawn alone in the same noise."""

import numpy as np

from benchmarks.mocks import PIXEL_SCALE
from benchmarks.real_sky.catalogues import (
    describe_row,
    find_nearest,
    is_flagged,
    match_rows,
    measure_scene,
)
from benchmarks.real_sky.scenes import build_pair_scene, select_pair_member
from benchmarks.scoring import get_column, print_score

DEFAULT_COUNT = 100
GOOD_ERROR_MAG, BAD_ERROR_MAG = 0.15, 0.3
MAX_PAIR_ROW_OFFSET_ARCSEC = 12.0  # a row further from both galaxies is not part of the pair


def score_pairs(options, tools):
    for bands in ("gri", "r"):
        scene = build_pair_scene(options.seed, options.count or DEFAULT_COUNT, bands)
        members = [measure_scene(select_pair_member(scene, index), tools) for index in (0, 1)]
        for name, catalogue in measure_scene(scene, tools).items():
            print(f"{len(scene.galaxies) // 2} pairs in {bands}: {name}")
            single_rows = [
                match_rows([galaxy], members[index % 2][name].rows, PIXEL_SCALE)[0]
                for index, galaxy in enumerate(scene.galaxies)
            ]
            _print_scores(scene.galaxies, catalogue.rows, single_rows, name)
            print_score("CPU seconds", catalogue.cpu_seconds, format_spec=".1f")


def _print_scores(galaxies, rows, single_rows, tool_name):
    """Print the scores of `rows`. `single_rows` has the row of each galaxy when drawn alone."""
    matches = match_rows(galaxies, rows, PIXEL_SCALE)
    is_found = np.array([bool(row) for row in matches])
    print_score("galaxies with their own row", is_found.mean(), 0.97, format_spec=".1%")
    print_score("pairs with both rows", is_found.reshape(-1, 2).all(1).mean(), format_spec=".1%")
    print_score("rows that match no galaxy", len(rows) - is_found.sum(), format_spec=".0f")
    true_mags = np.array([galaxy.mag for galaxy in galaxies])
    for column in ("mag_r", "sersic_mag_r"):
        mags, single_mags = get_column(matches, column), get_column(single_rows, column)
        for label, errors, low in (
            ("the galaxy alone", mags - single_mags, 0.9 if column == "mag_r" else -np.inf),
            ("the true total", mags - true_mags, -np.inf),
            ("the true total, when alone", single_mags - true_mags, -np.inf),
        ):
            fraction = np.mean(abs(errors) < GOOD_ERROR_MAG)  # a missing row counts as wrong
            label = f"{column} within {GOOD_ERROR_MAG} of {label}"
            print_score(label, fraction, low, format_spec=".1%")
    # Every row counts here, including one that lies between two galaxies and matches neither.
    single_mags = get_column(single_rows, "mag_r")
    expected_mags = np.where(np.isnan(single_mags), true_mags, single_mags)
    separations, indices = find_nearest(rows, galaxies, PIXEL_SCALE)
    wrong_rows = [
        (row, expected_mags[index])
        for row, separation, index in zip(rows, separations, indices, strict=True)
        if separation < MAX_PAIR_ROW_OFFSET_ARCSEC
        and not is_flagged(row)
        and abs(row["mag_r"] - expected_mags[index]) > BAD_ERROR_MAG
    ]
    print_score("rows without a flag", sum(not is_flagged(row) for row in rows), format_spec=".0f")
    print_score(f"of which off by {BAD_ERROR_MAG} mag", len(wrong_rows), high=0, format_spec=".0f")
    for row, expected_mag in wrong_rows:
        print(f"    {describe_row(row, tool_name)}; alone r = {expected_mag:.2f}")
