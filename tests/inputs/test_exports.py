"""Directory and glob searches skip the files that splusdist exported."""

import fsspec
import numpy as np
import pyarrow as pa
import pytest
from astropy.io import fits

from splusdist.inputs.discovery import find_files
from splusdist.inputs.patches import group_images
from splusdist.query.fits_stamps import FitsStampEncoder
from splusdist.stages.conditions import model_cube
from splusdist.stages.standalone_images import find_standalone_images
from splusdist.stores.cubes.cube import Box
from splusdist.tables.export import export_table

SKY = np.random.default_rng(0).normal(0, 0.05, (64, 64))


@pytest.fixture
def input_directory(tmp_path, write_fits, make_cube):
    """One survey image, and two stamps, one H-alpha map and one table that splusdist wrote."""
    write_fits(tmp_path / "field_R.fits", SKY)
    encoder = FitsStampEncoder(model_cube(make_cube(np.stack([SKY, SKY]), ["g", "r"])), {"a": None})
    galaxy = {"id": "a", "stem": "a", "ra": 10.0, "dec": -1.0, "x": 16, "y": 16}
    (tmp_path / "stamps").mkdir()
    for name, content in encoder.encode_files(galaxy, Box(0, 32, 0, 32), ["g", "r"]):
        (tmp_path / "stamps" / name).write_bytes(content)
    write_fits(tmp_path / "maps/NGC1_R.fits", SKY, None, SPLUSMAP=1, BUNIT="erg/s/cm2")
    table = pa.table({"ra": [1.0]}, metadata={"software": "splusdist 0.1.0"})
    export_table(table, str(tmp_path / "table.fits"))
    return tmp_path


def list_image_names(inventory):
    assert not inventory.faults
    return sorted(file.identity[0] for patch in inventory.patches for file in patch.files)


@pytest.mark.parametrize("pattern", ["", "*", "**/*.fits"])
def test_search_skips_and_counts_exports(input_directory, pattern):
    inventory = group_images(find_files([input_directory / pattern]))
    assert list_image_names(inventory) == ["field_R.fits"]
    assert len(inventory.exported) == 4 and inventory.skipped == inventory.exported


@pytest.mark.parametrize("step", [1, -1])
def test_explicit_export_is_read_in_either_argument_order(input_directory, step):
    inputs = [input_directory, input_directory / "stamps/a_R.fits"][::step]
    inventory = group_images(find_files(inputs))
    assert list_image_names(inventory) == ["a_R.fits", "field_R.fits"]
    assert len(inventory.exported) == 3


def test_remote_search_skips_exports(input_directory):
    filesystem = fsspec.filesystem("memory")
    filesystem.pipe("/exports/a_R.fits", (input_directory / "stamps/a_R.fits").read_bytes())
    assert len(group_images(find_files(["memory://exports"])).exported) == 1
    assert len(group_images(find_files(["memory://exports/a_R.fits"])).patches) == 1


def test_classify_reads_directory_of_exported_stamps(input_directory):
    assert find_standalone_images([str(input_directory / "stamps")]).stamps["a"].bands == ("g", "r")


def test_image_from_other_software_is_read(input_directory):
    fits.setval(input_directory / "field_R.fits", "CREATOR", value="SWarp")
    assert list_image_names(group_images(find_files([input_directory]))) == ["field_R.fits"]
