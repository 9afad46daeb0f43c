"""Ingesting scenes and real frames in this process."""

import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from benchmarks.real_sky.drawing import write_scene
from splusdist.inputs.discovery import find_files
from splusdist.inputs.patches import group_images
from splusdist.inputs.zero_points import resolve_zero_points
from splusdist.stages import ingest
from splusdist.stores.cubes.cube import Cube, open_cube


class IngestedCube(NamedTuple):
    cube: Cube
    cpu_seconds: float


def ingest_images(inputs, cube_directory):
    """Ingest the one patch in the paths `inputs`, unless `cube_directory` has it already."""
    seconds_path = Path(f"{cube_directory}.seconds")  # also marks the cube as complete
    if not seconds_path.exists():
        start = time.process_time()
        (patch,) = group_images(find_files(map(str, inputs))).patches
        ingest.ingest_patch(str(cube_directory), patch, resolve_zero_points(patch, None))
        seconds_path.write_text(str(time.process_time() - start))
    return IngestedCube(open_cube(cube_directory), float(seconds_path.read_text()))


def ingest_frames(frame_directory, cache_directory):
    """Ingest the SDSS frames in `frame_directory`, or reuse their cube in `cache_directory`."""
    cube_directory = Path(cache_directory, f"{frame_directory.name}-v{ingest.VERSION}")
    return ingest_images(sorted(frame_directory.glob("frame-*")), cube_directory)


@contextmanager
def ingest_scene(scene):
    """Draw `scene`, and yield its IngestedCube, which is deleted on exit."""
    with tempfile.TemporaryDirectory() as directory:
        write_scene(scene, Path(directory, "images"))
        yield ingest_images([Path(directory, "images")], Path(directory, "cube"))
