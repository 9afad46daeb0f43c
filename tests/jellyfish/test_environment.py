import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest
from astropy import units
from astropy.coordinates import SkyCoord
from hypothesis import given
from hypothesis import strategies as st

from splusdist import InputError, jellyfish

R200_DEG = np.degrees(0.7 / 19.9)


def make_fornax_table(radii, speeds, **columns):
    z = 0.0046 + np.array(speeds, float) * 370 * 1.0046 / 299792.458
    positions = {"ra": [54.6212] * len(z), "dec": -35.4507 + np.array(radii) * R200_DEG}
    return pa.table(
        {"id": [f"g{index}" for index in range(len(z))], **positions, "z": z, **columns}
    )


def test_phase_space_follows_eq_3():
    radii, speeds = (
        [0.1, 0.1, 0.6, 0.6, 1.3, 1, 6, 1, 6],
        [1.3, -1.5, 0.7, -0.8, 0, 3.1, 0, None, None],
    )
    table = jellyfish.environment(make_fornax_table(radii, speeds), "fornax").table.to_pydict()
    assert table["r_over_r200"] == pytest.approx(radii)
    assert table["dv_over_sigma"] == pytest.approx(speeds, abs=1e-9)
    assert table["in_b1"] == [True, False, True, False, False, False, False, None, None]
    assert table["in_b2"] == [True, True, False, False, False, False, False, None, None]
    assert table["member"] == [True] * 5 + [False, False, None, False]
    assert table["infalling"] == [None] * 9


def test_infalling_is_null_if_error_spans_90_degrees():
    trail_columns = {"trail_pa": [180, 0, 100, 100, 80, 180, -100, None]}
    trail_columns |= {"trail_pa_err": [80, 5, 9, 11, 11, 104, None, 5]}
    result = jellyfish.environment(
        make_fornax_table([1] * 8, [0] * 7 + [4], **trail_columns), "Fornax"
    )
    assert result.table["infalling"].to_pylist() == [
        True,
        False,
        True,
        None,
        None,
        None,
        True,
        None,
    ]
    counts = [list(row.values())[1:] for row in result.tables["counts"].to_pylist()]
    assert counts == [["all", None, 3, 1, 4, 0.625], ["members", None, 3, 1, 3, 0.625]]


def test_minus_99_among_positive_angles_is_missing():
    galaxies = make_fornax_table([1, 1], [0, 0], trail_pa=[200, -99])
    assert jellyfish.environment(galaxies, "Fornax").table["infalling"].to_pylist() == [True, None]


@given(st.floats(0, 359.9), st.floats(-89, 89), st.floats(0, 360), st.floats(0, 360))
def test_infalling_matches_decreasing_separation_at_any_position(ra, dec, azimuth, heading):
    centre = SkyCoord(ra, dec, unit="deg")
    galaxy = centre.directional_offset_by(azimuth * units.deg, 3 * units.deg)
    displaced = galaxy.directional_offset_by(heading * units.deg, 1 * units.arcsec)
    cluster = {
        "name": "A",
        "ra": ra,
        "dec": dec,
        "z": 0.01,
        "distance": 40,
        "r200": 1,
        "sigma": 500,
    }
    row = {"id": "a", "ra": galaxy.ra.deg, "dec": galaxy.dec.deg, "trail_pa": heading}
    galaxies, clusters = (pa.Table.from_pylist([values]) for values in (row, cluster))
    (actual,) = jellyfish.environment(galaxies, "a", clusters).table.to_pylist()
    approach_arcsec = (galaxy.separation(centre) - displaced.separation(centre)).arcsec
    assert np.cos(np.radians(actual["angle_to_centre"])) == pytest.approx(approach_arcsec, abs=0.02)
    assert abs(approach_arcsec) < 0.02 or actual["infalling"] == (approach_arcsec > 0)


def test_command_outputs_every_row(command, tmp_path):
    (table := tmp_path / "in.csv").write_text(
        "id,ra,dec,z,trail_pa\na,03:38:29.09,-34:27:02.5,0.0046,180\nb,55,-35,,10\nc,55,-36,0.005,\n"
    )
    result = command(
        "jellyfish", "environment", table, "--cluster", "Fornax", "-o", tmp_path / "e.csv"
    )
    assert result.status == 0
    actual = pyarrow.csv.read_csv(tmp_path / "e.csv").to_pydict()
    assert list(actual)[:6] == ["id", "r_over_r200", "dv_over_sigma", "in_b1", "in_b2", "infalling"]
    assert (actual["in_b1"], actual["infalling"]) == ([True, None, True], [True, False, None])
    assert {path.name for path in tmp_path.glob("e*")} == {
        "e.csv",
        "e_counts.csv",
        "e.png",
        "e_map.png",
    }


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("b,55,-35,0.005,10,Virgo", "unknown cluster 'Virgo'"),
        ("a,55,-35,0.005,10,Fornax", "repeated"),
        ("b,55,-35,1400,10,Fornax", "z is 1400"),
        ("b,55,-95,0.005,10,Fornax", "dec is -95"),
        ("b,55,-35,0.005,400,Fornax", "trail_pa is 400"),
    ],
)
def test_invalid_row_is_reported_with_line_number(tmp_path, row, message):
    (table := tmp_path / "in.csv").write_text(f"id,ra,dec,z,trail_pa,cluster\na,55,-35,,,\n{row}\n")
    with pytest.raises(InputError, match=f"in.csv, line 3: .*{message}"):
        jellyfish.environment(table)


def test_single_cluster_definition_is_the_default():
    galaxies = make_fornax_table([1], [0])
    cluster = {"name": "A", "ra": 54.6212, "dec": -35.4507, "z": 0.0046, "distance": 19.9}
    cluster |= {"r200": 1.4, "sigma": 500}
    actual = jellyfish.environment(galaxies, clusters=pa.Table.from_pylist([cluster])).table
    assert actual["r_over_r200"].to_pylist() == pytest.approx([0.5])
    with pytest.raises(InputError, match=r"name the cluster.*A, B"):
        jellyfish.environment(
            galaxies, clusters=pa.Table.from_pylist([cluster, cluster | {"name": "B"}])
        )


def test_plot_label_reports_subsampling():
    galaxies = make_fornax_table(np.linspace(0, 1, 2500), np.zeros(2500), jclass=np.zeros(2500))
    (axes,) = jellyfish.environment(galaxies, "Fornax").plots[""]().axes
    assert axes.lines[0].get_label() == "JClass 0 (2,000 of 2,500)"


def test_invalid_clusters_and_disjoint_tables_are_rejected():
    galaxies = make_fornax_table([1], [0])
    with pytest.raises(InputError, match=r"unknown cluster 'Coma'.*Antlia, Fornax, Hydra"):
        jellyfish.environment(galaxies, "Coma")
    with pytest.raises(InputError, match="name the cluster"):
        jellyfish.environment(galaxies)
    with pytest.raises(InputError, match="shares no id"):
        jellyfish.environment([galaxies, pa.table({"id": ["other"], "jclass": [1]})], "Fornax")
    cluster_in_kpc = {
        "name": "A",
        "ra": 1,
        "dec": 1,
        "z": 0.01,
        "distance": 40,
        "r200": 700,
        "sigma": 500,
    }
    with pytest.raises(InputError, match="row 1: r200 is 700"):
        jellyfish.environment(galaxies, "A", pa.Table.from_pylist([cluster_in_kpc]))
