"""The cost and the rows of a field with many stars, compared with the usual field."""

from benchmarks.mocks import PIXEL_SCALE
from benchmarks.real_sky.catalogues import match_rows, measure_scene
from benchmarks.real_sky.scenes import build_crowded_scene
from benchmarks.scoring import print_score

STAR_FACTOR = 100
MAX_TIME_RATIO = 3.0
SAMPLE_MAG_LIMIT = 19.0  # clear of the run's limit


def score_crowding(options, tools):
    scenes = [
        build_crowded_scene(options.seed, options.size, factor) for factor in (1, STAR_FACTOR)
    ]
    results = [measure_scene(scene, tools) for scene in scenes]
    galaxies = [galaxy for galaxy in scenes[0].galaxies if galaxy.mag < SAMPLE_MAG_LIMIT]
    for name in tools:
        print(f"Crowding, {options.size} × {options.size} pixels in gri: {name}")
        usual, crowded = catalogues = [result[name] for result in results]
        for scene, (rows, cpu_seconds) in zip(scenes, catalogues, strict=True):
            prefix = f"{len(scene.stars)} stars:"
            found_count = sum(map(bool, match_rows(galaxies, rows, PIXEL_SCALE)))
            label = f"{prefix} found, of {len(galaxies)} galaxies to r = {SAMPLE_MAG_LIMIT:g}"
            print_score(label, found_count, format_spec=".0f")
            spurious_count = match_rows(rows, scene.galaxies, PIXEL_SCALE).count({})
            print_score(f"{prefix} rows that are no galaxy", spurious_count, format_spec=".0f")
            print_score(f"{prefix} CPU seconds", cpu_seconds, format_spec=".1f")
        ratio = crowded.cpu_seconds / usual.cpu_seconds
        print_score("ratio of the CPU times", ratio, high=MAX_TIME_RATIO, format_spec=".1f")
