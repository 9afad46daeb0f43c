import shutil

import pytest

from splusdist.inputs.discovery import find_files
from splusdist.inputs.patches import group_images
from splusdist.inputs.zero_points import read_zero_points, resolve_zero_points
from splusdist.stages.ingest import begin_cube, finish_cube, ingest_shard
from splusdist.stores.cubes.cube import open_cube
from splusdist.stores.cubes.writing import list_shard_rows


@pytest.fixture
def ingest(tmp_path):
    """A function that ingests a patch. `zero_points` is a tuple, a path, "headers" or None."""

    def ingest_inputs(location, zero_points=None, exact=False, patch=0):
        url = str(tmp_path / "cube.zarr")
        shutil.rmtree(url, ignore_errors=True)
        inventory = group_images(find_files([location]))
        assert not inventory.faults
        selected_patch = inventory.patches[patch]
        if zero_points and not isinstance(zero_points, tuple):
            source = None if zero_points == "headers" else read_zero_points(str(zero_points))
            zero_points = resolve_zero_points(selected_patch, source)
        bands = begin_cube(url, selected_patch, zero_points, exact)
        reversed_rows = reversed(list_shard_rows(selected_patch.shape[0]))
        finish_cube(bands, [ingest_shard(url, bands, rows) for rows in reversed_rows])
        return open_cube(url)

    return ingest_inputs
