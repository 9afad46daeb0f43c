import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from splusdist.core.errors import InputError
from splusdist.core.flags import Flag
from splusdist.pipeline.publish.detections import (
    build_detection_table,
    remove_duplicate_detections,
    select_primary_detections,
)
from splusdist.stores.catalogue.hats import FINEST_ORDER, compute_healpix_index, partition_rows


def make_detection(
    patch, name, ra_offset_arcsec=0.0, sn=10.0, flags=0, bands="gr", radius=4.0, is_targeted=False
):
    """Return the detection table of one galaxy, `ra_offset_arcsec` from RA = 0."""
    row = {"id": name, "ra": ra_offset_arcsec / 3600 % 360, "dec": 0.0, "radius": radius, "sn": sn}
    row |= {"flags": int(flags)} | {f"flags_{band}": 0 for band in bands}
    return build_detection_table(
        pa.Table.from_pylist([row]), patch, patch, is_targeted, is_cutout=False
    )


def resolve_detections(*detections):
    """Return the (id, patch) of the primary detections, and the primary id of each alias."""
    ranked, primary_indices = select_primary_detections(
        pa.concat_tables(detections), match_radius_arcsec=2.0
    )
    ids, patches = ranked["id"].to_pylist(), ranked["patch"].to_pylist()
    primaries = sorted((ids[row], patches[row]) for row in set(primary_indices))
    return primaries, {
        name: ids[row] for name, row in zip(ids, primary_indices, strict=True) if name != ids[row]
    }


@pytest.mark.parametrize(
    "worse_options",
    [{"sn": 5.0}, {"sn": 99.0, "flags": Flag.EDGE}, {"sn": 99.0, "bands": "r"}],
    ids=["noisier", "on the edge", "fewer bands"],
)
def test_best_detection_is_primary_across_ra_zero(worse_options):
    assert resolve_detections(
        make_detection("A", "a", -0.5, **worse_options), make_detection("B", "b", 0.5)
    ) == ([("b", "B")], {"a": "b"})


def test_candidates_with_same_centre_yield_one_row():
    galaxies = pa.table({"ra": np.array([0.1, 3, -0.2, 3]) / 3600 % 360, "dec": [0.0] * 4})
    assert remove_duplicate_detections(galaxies) == galaxies.slice(0, 2)


def test_match_radius_scales_with_galaxy_size_and_excludes_same_patch():
    assert len(resolve_detections(make_detection("A", "a"), make_detection("A", "b", 1))[0]) == 2
    assert len(resolve_detections(make_detection("A", "a"), make_detection("B", "b", 3))[0]) == 2
    assert (
        len(
            resolve_detections(
                make_detection("A", "a", radius=40.0), make_detection("B", "b", 3, radius=40.0)
            )[0]
        )
        == 1
    )


def test_targets_are_identified_by_id_and_outrank_detections():
    detections = [
        make_detection("A", "target 1", is_targeted=True, flags=Flag.NOT_COVERED),
        make_detection("B", "target 1", is_targeted=True, sn=11.0),
        make_detection("C", "target 2", is_targeted=True),
        make_detection("D", "detected", sn=99.0),
    ]
    assert resolve_detections(*detections) == (
        [("target 1", "B"), ("target 2", "C")],
        {"detected": "target 1"},
    )


def test_same_id_at_distant_positions_is_rejected():
    with pytest.raises(InputError, match="the id '1' names two targets"):
        resolve_detections(
            make_detection("A", "1", is_targeted=True),
            make_detection("B", "1", 600, is_targeted=True),
        )


@given(
    st.lists(st.tuples(st.integers(-5, 5), st.integers(1, 3)), min_size=1, max_size=8), st.data()
)
def test_id_resolution_is_independent_of_patch_order(galaxies, data):
    detections = [
        make_detection(f"P{index}", f"at {x}", x, float(sn))
        for index, (x, sn) in enumerate(galaxies)
    ]
    primaries, aliases = resolve_detections(*detections)
    assert (primaries, aliases) == resolve_detections(*data.draw(st.permutations(detections)))
    ids = [name for name, _ in primaries]
    assert sorted([*ids, *aliases]) == sorted({f"at {x}" for x, _ in galaxies})
    assert set(aliases.values()) <= set(ids)


@given(st.integers(0, 300), st.integers(1, 50), st.floats(0.01, 80))
def test_partitions_contain_each_row_once_in_its_cell(row_count, max_rows, extent_deg):
    ra, dec = np.random.default_rng(row_count).uniform(-extent_deg, extent_deg, (2, row_count))
    index = np.sort(compute_healpix_index(ra % 360, dec))
    cells = partition_rows(index, max_rows)
    np.testing.assert_array_equal(np.concatenate([index[rows] for _, rows in cells]), index)
    for cell, rows in cells:
        assert (index[rows] >> 2 * (FINEST_ORDER - cell.order) == cell.pixel).all()
        assert len(index[rows]) <= max_rows or cell.order == 19
