"""The paper's results, recomputed from its authors' tables, including those that differ."""

import numpy as np
import pyarrow as pa
import pytest

from splusdist import jellyfish
from splusdist.jellyfish.transmission import REDSHIFT_RANGE
from splusdist.tables import read_table

CANDIDATES_FILE = "SPLUS_new_jellyfish_candidates_oct2022.csv"


@pytest.fixture(scope="module")
def paper_data(real_data):
    return real_data / "jellyfish"


@pytest.fixture(scope="module")
def sfr_table(paper_data):
    table = read_table(paper_data / "Fig11" / "All_galaxies_JF_indicator_v6.csv", "sfr")
    return pa.table(
        {
            "id": table.get_text("col1"),
            "name": table.get_text("Name"),
            "selection": table.get_text("Selection"),
        }
        | {"jclass": table.get_numbers("JF_indicator")}
        | {name: table.get_numbers(name) for name in ("sfr", "sfr_err")}
    )


def find_row(table, **values):
    (row,) = [row for row in table.to_pylist() if values.items() <= row.items()]
    return row


def test_class_counts_match_fig_4(paper_data, tmp_path):
    result = jellyfish.statistics(paper_data / CANDIDATES_FILE)
    counts = result.tables["counts"]
    actual = {
        group: [find_row(counts, group=group, jclass=level)["galaxies"] for level in (1, 2, 3, 4)]
        for group in ("Antlia", "Fornax", "Hydra")
    }
    assert actual == {"Antlia": [4, 6, 2, 1], "Fornax": [8, 6, 4, 3], "Hydra": [5, 4, 2, 2]}
    control = {
        row["jclass"]: row["galaxies"] for row in counts.to_pylist() if row["group"] == "control"
    }
    assert control == {1: 3, 3: 1}
    assert sum(counts["galaxies"].to_pylist()) == 51
    assert str(tmp_path / "fig4_counts.png") in result.save(tmp_path / "fig4.csv")


def test_sfr_excess_is_caused_by_control_sample(sfr_table):
    tests = jellyfish.statistics(sfr_table).table
    all_galaxies = find_row(tests, samples="jellyfish, others", within="all")
    assert all_galaxies["p_value"] == pytest.approx(2e-5, rel=0.25)
    assert all_galaxies["median_first"] > all_galaxies["median_second"]
    assert find_row(tests, samples="main, control")["p_value"] < 1e-4
    assert find_row(tests, within="main")["p_value"] == pytest.approx(0.114, abs=0.001)


def test_mass_matched_sfr_excess_is_caused_by_control_sample(paper_data, sfr_table):
    sed_fits = read_table(paper_data / "Fig11" / "SPLUS_photometry_cigale_aug2023.csv", "Galaxy")
    mass = dict(
        zip(
            sed_fits.get_text("Galaxy"),
            np.log10(sed_fits.get_numbers("best.stellar.m_star")),
            strict=True,
        )
    )
    sfr_table = sfr_table.append_column(
        "log_mass", [[mass.get(name) for name in sfr_table["name"].to_pylist()]]
    )
    tests = jellyfish.statistics(sfr_table).table
    all_galaxies, main_sample = (
        find_row(tests, quantity="sfr", within=name, matched_in="log_mass")
        for name in ("all", "main")
    )
    assert (all_galaxies["n_first"], main_sample["n_first"]) == (19, 7)
    assert all_galaxies["p_value"] < 1e-4 and main_sample["p_value"] > 0.2


def test_shapes_correlate_with_jclass(paper_data):
    table = read_table(
        paper_data / "Fig10" / "Morfometryka_params_all_galaxies_with_JClass.csv", "QF"
    )
    names = {"jclass": "JClass", "gini": "G", "entropy": "H", "sersic_n": "nFit2D", "flags": "QF"}
    columns = {name: table.get_numbers(paper_name) for name, paper_name in names.items()}
    result = jellyfish.statistics(pa.table({"id": np.arange(len(table)), **columns}))
    shapes = result.tables["shapes"]
    for name, sign in (("gini", -1), ("entropy", 1), ("sersic_n", -1)):
        rows = [find_row(shapes, quantity=name, jclass=level) for level in range(5)]
        assert [row["galaxies"] for row in rows] == [99, 10, 8, 3, 2]  # those without a flag
        assert all(sign * (rows[level]["median"] - rows[0]["median"]) > 0 for level in (2, 3))
        assert sign * rows[0]["spearman"] > 0


def read_trail_tables(paper_data, east_sign):
    """Return the candidates and their trail position angles, with east along `east_sign` × x."""
    vectors = read_table(paper_data / "SPLUS-jellyfish-candidates-mfmtk-R_TV.csv", "x0peak")
    dx, dy = (
        vectors.get_numbers(f"{axis}0peak") - vectors.get_numbers(f"{axis}0col") for axis in "xy"
    )
    assert np.sum(np.hypot(dx, dy) < 1) == 35
    names = [name.removesuffix("_R_450px") for name in vectors.get_text("rootname919")]
    angles = dict(zip(names, np.degrees(np.arctan2(east_sign * dx, dy)) % 360, strict=True))
    ids = read_table(paper_data / CANDIDATES_FILE, "Galaxy").get_text("Galaxy")
    # As in the paper, the one that the authors commented out, "#ESO418-8", has no trail.
    table = pa.table({"id": ids, "trail_pa": [angles.get(name) for name in ids]})
    return [paper_data / CANDIDATES_FILE, table]


@pytest.mark.parametrize(
    ("east_sign", "expected"), [(1, [(6, 2), (7, 6), (15, 6)]), (-1, [(3, 5), (7, 6), (11, 10)])]
)
def test_table_1_requires_east_along_plus_x(paper_data, east_sign, expected):
    counts = jellyfish.environment(read_trail_tables(paper_data, east_sign)).tables["counts"]
    rows = [
        find_row(counts, cluster=name, sample="all", jclass=None)
        for name in ("Antlia", "Hydra", "Fornax")
    ]
    assert [(row["infalling"], row["outgoing"]) for row in rows] == expected
    assert min(row["p_value"] for row in rows) > 0.05


def test_counts_by_class_match_table_1(paper_data):
    """One galaxy, at 89.9°, is outgoing in the paper. An error of 0.2° leaves only it undecided."""
    table, angles = read_trail_tables(paper_data, east_sign=1)
    errors = angles.append_column("trail_pa_err", [[0.2] * len(angles)])
    counts = jellyfish.environment([table, errors]).tables["counts"]
    for name, infalling, outgoing in (
        ("Antlia", [2, 2, 1, 1], [1, 1, 0, 0]),
        ("Hydra", [3, 3, 0, 1], [2, 1, 2, 1]),
        ("Fornax", [5, 5, 2, 2], [3 - 1, 1, 3, 0]),
    ):
        rows = [
            find_row(counts, cluster=name, sample="all", jclass=level) for level in (1, 2, 3, 4)
        ]
        assert [(row["infalling"], row["outgoing"]) for row in rows] == [
            *zip(infalling, outgoing, strict=True)
        ]


def test_minority_of_fornax_is_beyond_two_r200(paper_data):
    table = jellyfish.environment(paper_data / CANDIDATES_FILE).table
    radii = np.array(table["r_over_r200"])[np.array(table["cluster"]) == "Fornax"]
    assert (np.sum(radii > 2), np.sum(radii > 1.98), len(radii)) == (8, 10, 25)


def test_missing_value_codes_in_velocity_tables_are_null(paper_data):
    directory, name = (
        paper_data / "Figs_12_13_14",
        "SPLUS_new_jellyfish_candidates_velocity_nov2022",
    )
    hydra = jellyfish.environment(directory / f"{name}_Hydra.csv", "Hydra").table
    assert (len(hydra), hydra["dv_over_sigma"].null_count) == (13, 3)
    fornax = [
        jellyfish.environment(directory / f"{name}_Fornax_{sample}.csv").table
        for sample in ("main", "control")
    ]
    assert sum(table["member"].to_pylist().count(False) for table in fornax) == 9


def test_redshift_range_keeps_all_candidates_but_one_in_the_background(paper_data):
    paths = (paper_data / "Figs_12_13_14").glob("*velocity*.csv")
    z = np.concatenate([read_table(path).get_numbers("redshift") for path in paths])
    assert np.sum(z > 0.015) == 7
    assert z[z > REDSHIFT_RANGE[1]].tolist() == [0.1359]
