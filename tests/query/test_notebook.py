"""The argument types that `Run` accepts in a notebook, and the results that it displays."""

import shutil

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from astropy import units as u
from astropy.table import Table

from splusdist import InputError, open_run


def test_ids_are_accepted_in_any_container(run, all_rows):
    ids = all_rows.id[[7, 3]].tolist()
    frame = pd.DataFrame({"z": [1, 2], "id": ids})
    arrow = pa.table(frame)
    tables = frame, arrow, Table({"id": np.array(ids, bytes)}), {"id": ids}
    for container in (*tables, frame.id, arrow["id"], iter(ids), list(arrow["id"])):
        assert run.rows(container, "id")[0].to_pylist() == ids
    for scalar in (ids[0], arrow["id"][0], np.str_(ids[0])):
        assert run.resolve(scalar) == ids[:1]
    assert run.resolve(np.array([587722953303916935])) == ["587722953303916935"]


@pytest.mark.parametrize(
    ("ids", "message"),
    [
        (np.array([5.87e17]), "not float"),
        (pd.Series([True, False]), "not bool"),
        (pd.DataFrame({"name": ["a"]}), "no column 'id'"),
        (pa.table({"name": ["a"]}), "no column 'id'"),
    ],
)
def test_invalid_id_types_are_rejected(run, ids, message):
    with pytest.raises(InputError, match=message):
        run.rows(ids)


def test_angle_quantities_are_converted(run, positions):
    centre = positions[5]
    expected_ids = run.cone(centre.ra.deg, centre.dec.deg, 300, "id")["id"]
    assert len(expected_ids) > 1
    assert run.cone(centre.ra.to(u.hourangle), centre.dec, 5 * u.arcmin, "id")["id"] == expected_ids
    circle = np.array([centre.ra.deg, centre.dec.deg, 300])
    assert len(run.catalogue("id", cone=circle)) == len(expected_ids)
    assert len(run.query("SELECT id FROM galaxies", circle)) == len(expected_ids)
    offset_positions = positions[:4].directional_offset_by(0, 5 * u.arcsec).galactic
    np.testing.assert_allclose(
        run.match(offset_positions, 0.1 * u.arcmin)["separation"], [5] * 4, atol=1e-6
    )
    assert len(run.match(centre)) == 1
    for invalid_angle in ("10:00:00", 3 * u.kpc, [1, 2]):
        with pytest.raises(InputError, match="is not one angle"):
            run.cone(invalid_angle, 0, 60)


def test_columns_are_selected_by_pattern_and_description(run):
    names = run.catalogue("id, mag_err_?, mag_err_r", "false").column_names
    assert names == ["id", "mag_err_g", "mag_err_r", "mag_err_i"]
    assert run.columns("Sersic INDEX") == ["multiband_n", "bulge_n", "sersic_n_r"]
    assert run.columns() == run.schema.names
    lines = repr(run.columns("mag")).splitlines()
    assert sum(line.startswith("mag_<band> ") for line in lines) == 1
    assert any(line.split()[:2] == ["mag_err_g", "mag"] for line in lines)
    assert run.catalogue(run.columns("probability")).column_names == ["p_early", "p_spiral"]


def test_common_mistakes_have_specific_messages(run, all_rows):
    for call, message in [
        (lambda: run.catalogue("mag_r < 17"), "a condition as `where`"),
        (lambda: run.catalogue("foo_*"), "no column is called 'foo_"),
        (lambda: run.catalogue("id", all_rows.mag_r < 17), "a condition in SQL"),
        (lambda: run.match(all_rows[:2].assign(odd=[[1], "a"])), "column odd"),
        (lambda: run.query("FROM t", t={"id": ["5.87723E+17"]}), "lost digits"),
        (lambda: run.strangest(), "splusdist neighbours"),
    ]:
        with pytest.raises(InputError, match=message):
            call()


def test_newer_catalogue_format_is_rejected(run_directory, tmp_path):
    run = open_run(shutil.copytree(run_directory, tmp_path / "copy", symlinks=True))
    file = tmp_path / "copy" / run.manifest.partitions[0].rows_path
    newer = pq.ParquetFile(file).read().replace_schema_metadata({"splusdist_catalogue": "2"})
    pq.write_table(newer, file)
    with pytest.raises(InputError, match="newer splusdist"):
        run.catalogue()


def test_montage_has_each_galaxy_at_its_grid_position(finished_run):
    run = open_run(finished_run)
    galaxies = run.query("SELECT id FROM galaxies ORDER BY mag_r LIMIT 7")
    montage, last_tile = np.array(run.pictures(galaxies)), np.array(run.pictures(galaxies[6:]))
    top, left = len(montage) - len(last_tile), last_tile.shape[1] + 4
    assert (montage[top + 20 :, left : 2 * left - 4] == last_tile[20:]).all()
    assert (
        last_tile[96, 96].min() > 2 * np.median(last_tile[30])
        and not montage[top:, 2 * left :].any()
    )
    with pytest.raises(InputError, match="1 to 500 galaxies, not 0"):
        run.pictures([])
