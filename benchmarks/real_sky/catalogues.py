"""Catalogues of a cube, by splusdist's stages in this process, and matching them by position."""

import time
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from benchmarks.real_sky.cubes import ingest_scene
from benchmarks.scoring import MATCH_RADIUS_ARCSEC
from splusdist.core.flags import Flag
from splusdist.pipeline.publish.detections import remove_duplicate_detections
from splusdist.stages.conditions import model_cube
from splusdist.stages.detect import detect_candidates
from splusdist.stages.measure import measure_candidates
from splusdist.stores.cubes.cube import Box

PRODUCT_NAME = "splusdist"
DEFAULT_MAG_LIMIT = 19.5


class Catalogue(NamedTuple):
    rows: list[dict]
    cpu_seconds: float


def measure_cube(cube, mag_limit):
    """Return the galaxy table of `cube`, as a run stores it for the patch."""
    cube = model_cube(cube)
    candidates = detect_candidates(cube, Box(0, cube.shape[0], 0, cube.shape[1]), mag_limit)
    return remove_duplicate_detections(measure_candidates(cube, candidates, mag_limit)[0])


def run_splusdist(ingested, mag_limit):
    """Return the Catalogue of an IngestedCube. Its CPU time includes the ingest."""
    start = time.process_time()
    galaxies = measure_cube(ingested.cube, mag_limit)
    return Catalogue(galaxies.to_pylist(), time.process_time() - start + ingested.cpu_seconds)


def measure_scene(scene, tools, mag_limit=DEFAULT_MAG_LIMIT):
    """Return {name: Catalogue} of `scene`, for `tools`, which maps names to functions."""
    with ingest_scene(scene) as ingested:
        return {name: run_tool(ingested, mag_limit) for name, run_tool in tools.items()}


def get_positions(sources):
    """Return the (n, 2) x and y of rows, or of the galaxies or stars of a scene."""
    rows = (source if isinstance(source, dict) else source._asdict() for source in sources)
    return np.reshape([(row["x"], row["y"]) for row in rows], (-1, 2))


def find_nearest(sources, others, pixel_scale):
    """Return the separation in arcsec and the index of the nearest of `others` to each source."""
    distances_px, indices = KDTree(get_positions(others)).query(get_positions(sources))
    return distances_px * pixel_scale, indices


def match_rows(sources, rows, pixel_scale):
    """Return the nearest of `rows` to each source; {} if none is within MATCH_RADIUS_ARCSEC."""
    return [
        rows[index] if separation < MATCH_RADIUS_ARCSEC else {}
        for separation, index in zip(*find_nearest(sources, rows, pixel_scale), strict=True)
    ]


def is_flagged(row):
    """Return whether `row` has a measurement flag, which is any but UNCLASSIFIED."""
    return bool(row["flags"] & ~int(Flag.UNCLASSIFIED))


def describe_row(row, tool_name):
    """Return the position, magnitude and flags of `row`. Only splusdist's flags have names."""
    flags = (Flag(row["flags"]).name or 0) if tool_name == PRODUCT_NAME else row["flags"]
    return f"({row['x']:.0f}, {row['y']:.0f}) r = {row['mag_r'] or np.nan:.2f}, flags {flags}"
