import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from astropy import units as u
from astropy.coordinates import SkyCoord
from astropy.table import QTable, Table
from cdshealpix.nested import healpix_to_skycoord, vertices

from splusdist import InputError
from splusdist.stores.catalogue.hats import MAX_CELL_RADIUS_RAD


@pytest.mark.parametrize("radius", [20, 400])
def test_matches_equal_astropy_across_partitions_and_ra_0(run, all_rows, positions, radius):
    rng = np.random.default_rng(0)
    coordinates = SkyCoord(rng.uniform(-3, 3, 4000), rng.uniform(-2, 2, 4000), unit="deg")
    row, distance, _ = coordinates.match_to_catalog_sky(positions)
    is_matched = distance.arcsec <= radius
    table = pd.DataFrame({"RA": coordinates.ra.deg, "Dec": coordinates.dec.deg})
    joined = run.match(table, radius, ["mag_r"], keep_unmatched=True).to_pandas()
    assert list(joined) == ["id", "separation", "candidates", "mag_r", "RA", "Dec"]
    assert is_matched.sum() > 50 and (joined.id.notna() == is_matched).all()
    assert joined.id[is_matched].tolist() == all_rows.id[row[is_matched]].tolist()
    assert joined.mag_r[is_matched].tolist() == all_rows.mag_r[row[is_matched]].tolist()
    np.testing.assert_allclose(
        joined.separation[is_matched], distance.arcsec[is_matched], atol=1e-6
    )
    pairs = positions.search_around_sky(coordinates, radius * u.arcsec)[0]
    assert (joined.candidates == np.bincount(pairs, minlength=4000)).all()
    assert run.match(Table.from_pandas(table), radius)["id"].to_pylist() == [*joined.id[is_matched]]


@pytest.mark.parametrize("order", [0, 2, 5])
def test_cell_radius_is_within_assumed_bound(order):
    pixels = np.arange(12 * 4**order)
    corners = SkyCoord(*vertices(pixels, order, step=2))
    max_radius_rad = corners.separation(healpix_to_skycoord(pixels, order)[:, None]).rad.max()
    assert 0.75 < max_radius_rad * 2**order < MAX_CELL_RADIUS_RAD


def test_user_columns_preserve_values(run_directory, all_rows, command, tmp_path):
    first_galaxy, last_galaxy = all_rows.iloc[0], all_rows.iloc[-1]
    (tmp_path / "user.csv").write_text(
        "ID,ra,dec,z,objid2,plate,note\n"
        f"587722953303916935,{first_galaxy.ra},{first_galaxy.dec},-0.5,587722953303916937,007,=1+1\n"
        f"2,{first_galaxy.ra},{first_galaxy.dec},,,8,\n"
        f"3,{last_galaxy.ra},{last_galaxy.dec + 3 / 3600},1,1,9,far\n"
    )
    result = command(
        "match", run_directory, tmp_path / "user.csv", "-o", tmp_path / "joined.parquet"
    )
    assert "Matched 2 of 3 rows" in result.err and "1 matched a galaxy that another" in result.err
    first, second = pq.read_table(tmp_path / "joined.parquet").to_pylist()
    assert (first["id"], first["ID_table"], first["z"]) == (
        first_galaxy.id,
        "587722953303916935",
        -0.5,
    )
    assert (first["objid2"], first["plate"]) == (587722953303916937, "007")
    assert (second["z"], second["objid2"], second["note"]) == (None, None, None)
    output = command(
        "match", run_directory, tmp_path / "user.csv", "--radius", 4, "--columns", "all"
    ).out
    assert ",-0.5," in output and '"\'=1+1"' in output and "far" in output and "gini_r" in output


def test_ambiguous_thousands_separator_stays_text(run, tmp_path):
    (tmp_path / "a.csv").write_text("ra;dec;cz\n1;1;1,200\n2;2;950\n")
    assert run.match(tmp_path / "a.csv", keep_unmatched=True)["cz"].to_pylist() == ["1,200", "950"]


def test_decimal_comma_resolves_only_its_own_column(run, tmp_path):
    (tmp_path / "a.csv").write_text("ra;dec;cz;z\n1;1;1,200;1,200\n2;2;950;0,025\n")
    joined = run.match(tmp_path / "a.csv", keep_unmatched=True)
    assert joined.select(["cz", "z"]).to_pydict() == {"cz": ["1,200", "950"], "z": [1.2, 0.025]}


@pytest.mark.parametrize("rows", ["", "180,60\n"])
def test_no_match_returns_empty_table(run, tmp_path, rows):
    (tmp_path / "far.csv").write_text(f"ra,dec\n{rows}")
    assert not len(run.match(tmp_path / "far.csv"))
    unmatched = run.match(tmp_path / "far.csv", keep_unmatched=True)
    assert unmatched["id"].to_pylist() == [None] * bool(rows)


def test_invalid_match_arguments_are_rejected(run):
    with pytest.raises(InputError, match="no column 'dec'"):
        run.match({"ra": [1.0]})
    with pytest.raises(InputError, match="row 2: ra is blank"):
        run.match({"ra": [1.0, np.nan], "dec": [1.0, 1.0]})
    with pytest.raises(InputError, match="radius of nan"):
        run.match({"ra": [1.0], "dec": [1.0]}, np.nan)


@pytest.mark.parametrize("table_type", [Table, QTable])
def test_astropy_table_units_are_converted(run, all_rows, positions, table_type):
    user_table = table_type(
        {"ra": positions.ra[:3].to(u.hourangle), "dec": positions.dec[:3].to(u.rad)}
    )
    assert run.match(user_table)["id"].to_pylist() == [*all_rows.id[:3]]


def test_renamed_columns_do_not_collide(run):
    user_table = pd.DataFrame({"ra": [1.0, 3, 4], "dec": 1.0, "ra_table": 2.0}, index=[5, 2, 3])
    joined = run.match(user_table, columns=["ra"], keep_unmatched=True).to_pylist()[0]
    assert list(joined.items())[4:] == [("ra_table_table", 1), ("dec", 1), ("ra_table", 2)]


@pytest.mark.parametrize(
    "cells",
    [["-00", "-12"], ["-0", "1"], ["-1234567890123456789", "2"], ["587722953303916935", "-99.0"]],
)
def test_column_stays_text_if_numeric_conversion_is_lossy(run, tmp_path, cells):
    (tmp_path / "a.csv").write_text("ra,dec,a\n" + "".join(f"1,1,{cell}\n" for cell in cells))
    assert run.match(tmp_path / "a.csv", keep_unmatched=True)["a"].to_pylist() == cells
