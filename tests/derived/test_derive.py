"""`splusdist derive`: the user's redshift table, and the stored side table."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from astropy.table import Table

import splusdist
from benchmarks.query.synthetic import write_run
from splusdist import InputError, jellyfish
from splusdist.core.columns import get_catalogue_columns
from splusdist.core.derived_columns import DERIVED_COLUMNS, DerivedFlag
from splusdist.core.extinction import EXTINCTION
from splusdist.core.settings import Settings
from tests.clusters import start_loopback_cluster

COLUMNS = ["_healpix_29", "id", "ra", "dec", "model_rhalf", "flux_g", "flux_err_g"]


@pytest.fixture
def run(tmp_path):
    write_run(tmp_path / "out", 300, COLUMNS, partition_rows=100)
    return splusdist.open_run(tmp_path / "out")


@pytest.fixture
def galaxies(run):
    """Six galaxies of several partitions."""
    return run.catalogue(["id", "ra", "dec"]).to_pandas()[::50].reset_index(drop=True)


@pytest.fixture(scope="module")
def scheduler():
    with start_loopback_cluster(1) as cluster:
        yield cluster.scheduler_address


def derive_rows(run, table, **options):
    splusdist.derive(run, table, ebv=0, **options)
    return run.query("FROM derived").to_pandas().set_index("id")


def test_join_by_id_and_by_position_agree(run, galaxies):
    galaxies["z"] = np.linspace(0.02, 0.2, 6)
    by_id = derive_rows(run, galaxies[["id", "z"]][::-1])
    assert by_id.redshift.to_dict() == dict(zip(galaxies.id, galaxies.z, strict=True))
    radii = run.rows(by_id.index, ["model_rhalf"])["model_rhalf"].to_numpy()
    assert by_id.rhalf_kpc.to_numpy() == pytest.approx(by_id.kpc_per_arcsec * radii)
    foreign = galaxies.assign(id=range(6), dec=galaxies.dec + 1 / 3600)
    pd.testing.assert_frame_equal(derive_rows(run, foreign), by_id)
    with pytest.raises(InputError, match=r"no redshift in the table has a position within 0\.5″"):
        derive_rows(run, foreign, radius=0.5)
    assert run.query("SELECT count(*) FROM derived")[0][0].as_py() == 6  # the failure lost nothing
    assert len(run.published.output_directory.list_names("derived")) == 2


def test_spreadsheet_table_gives_same_result_as_clean_table(run, galaxies, tmp_path):
    table = galaxies[["id"]].assign(z=np.linspace(0.021, 0.2, 6), z_err=0.015, ebv=0.125)
    expected = derive_rows(run, table)
    text = table.to_csv(sep=";", decimal=",", index=False, lineterminator="\r\n")
    text = "Redshifts of May\r\n\r\n" + text.replace("id;z;z_err;ebv", " ID ;z;e_z;E(B-V)") + ";;;"
    (tmp_path / "z.csv").write_text(text, "utf-8-sig")
    pd.testing.assert_frame_equal(derive_rows(run, tmp_path / "z.csv"), expected)


def test_spectroscopic_redshift_precedes_photometric(run, galaxies):
    table = galaxies.assign(
        z_spec=[0.05, -99, 0, -1, None, None], zml=[0.1, 0.1, 0.1, 0.1, 0.1, None]
    )
    result = splusdist.derive(run, table.assign(z=17.0, r=17.0, i=17.0))
    assert result.flag_counts[DerivedFlag.NO_REDSHIFT_ERROR] == 4
    assert result.flag_counts[DerivedFlag.NOT_DEREDDENED] == result.galaxy_count == 5
    rows = derive_rows(run, table.assign(zml_err=0.02)).loc[galaxies.id[:5]]
    assert rows.redshift_source.tolist() == ["z_spec"] + 4 * ["zml"]
    assert rows.redshift_err.fillna(0).tolist() == pytest.approx([0] + 4 * [0.02])
    assert set(derive_rows(run, table, columns=["zml"]).redshift) == {0.1}


def test_error_of_z_magnitude_is_not_a_redshift_error(run, galaxies):
    rows = derive_rows(run, galaxies.assign(redshift=0.1, z=17.0, err_z=0.05))
    assert rows.redshift_err.isna().all()
    for magnitudes in ({"err_r": 0.02}, {"mag_z": 17.0}):
        rows = derive_rows(run, galaxies.assign(z_spec=0.1, err_z=0.05, **magnitudes))
        assert rows.redshift_err.isna().all()


def test_redshift_called_z_is_used_beside_magnitudes(run, galaxies):
    rows = derive_rows(run, galaxies.assign(r=17.0, i=17.0, z=0.05, z_phot=0.1, EBV_SCH=0.125))
    assert set(rows.redshift) == {0.05} and set(rows.applied_ebv) == {0.125}


def test_repeated_galaxy_is_resolved_independently_of_row_order(run, galaxies):
    table = pd.DataFrame(
        {"id": galaxies.id[[0, 0, 1, 1]], "z": [0.1, 0.1001, 0.1, 0.2], "z_err": [2e-4, 1e-4] * 2}
    )
    for rows in (derive_rows(run, table), derive_rows(run, table[::-1])):
        assert rows.redshift.tolist() == [0.1001, 0.2]
        assert (rows.derived_flags.to_numpy() & DerivedFlag.CONFLICTING_REDSHIFTS > 0).tolist() == [
            0,
            1,
        ]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"cz": 15000}, "no column 'redshift'"),
        ({"z": 15000}, "row 1: z is 15000, outside"),
        ({"z": -0.5}, "row 1: z is -0.5, under"),
        ({"z": "high"}, "z is 'high', not a number"),
        ({"z": -99}, "has no value in z"),
        ({"z": 0.1, "z_err": 30}, "z_err is 30, outside"),
        ({"z": 0.1, "ebv": 7}, "ebv is 7, outside"),
        ({"z": 0.1, "distance": 0.4}, "distance is 0.4, but the redshift is 0.1"),
        ({"z": 0.1, "distance (arcsec)": 400}, "distance is in arcsec"),
        ({"z": 0.1, "dec": 50}, "from this position: pass --by"),
    ],
)
def test_invalid_table_is_rejected_by_cause(run, galaxies, columns, message):
    with pytest.raises(InputError, match=message):
        splusdist.derive(run, galaxies.assign(**columns))
    with pytest.raises(InputError, match="create it with `splusdist derive"):
        run.query("FROM derived")


def test_newer_or_corrupt_record_is_rejected(run, galaxies, tmp_path):
    splusdist.derive(run, galaxies.assign(z=0.1))
    path = tmp_path / "out/derived/derived.json"
    for text, message in (('{"format": 99}', "newer splusdist"), ("{", "is corrupt")):
        path.write_text(text)
        with pytest.raises(InputError, match=message):
            run.query("FROM derived")
    assert len(derive_rows(run, galaxies.assign(z=0.1))) == 6


def test_user_table_may_be_called_derived(run, galaxies):
    splusdist.derive(run, galaxies.assign(z=0.1))
    assert run.query("FROM derived", derived={"a": [1]}).to_pydict() == {"a": [1]}


def test_join_with_catalogue_has_no_ambiguous_column():
    names = [
        {column.name for column in table} for table in (DERIVED_COLUMNS, get_catalogue_columns())
    ]
    assert set.intersection(*names) == {"id"}


def test_help_does_not_import_kcorrect():
    command = [sys.executable, "-X", "importtime", "-m", "splusdist", "derive", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--redshifts" in result.stdout and not {"kcorrect", "astropy"} & {*result.stderr.split()}


def test_table_is_stale_after_catalogue_changes(finished_run, command, scheduler, tmp_path):
    path = shutil.copytree(finished_run, tmp_path / "out", symlinks=True)
    old_run = splusdist.open_run(path)
    old_run.catalogue(["id"]).to_pandas().assign(z=0.05).to_csv(tmp_path / "z.csv")
    derive_arguments = "derive", path, "--redshifts", tmp_path / "z.csv", "--cosmology", "100,0.3"
    assert "To deredden them, pass --ebv" in command(*derive_arguments).out
    assumptions = json.loads((path / "derived/derived.json").read_text())["assumptions"]
    assert assumptions["redshift_table"] == "z.csv" and "H0=100" in assumptions["cosmology"]
    statement = "SELECT id, rhalf_kpc, mag_r FROM galaxies JOIN derived USING (id)"
    assert command("query", path, statement, "-o", tmp_path / "a.ecsv").status == 0
    assert Table.read(tmp_path / "a.ecsv")["rhalf_kpc"].unit == "kpc"

    assert command("remove", path, "--field", "SIM-0002", "--scheduler", scheduler).status == 0
    result = command("query", path, statement)
    assert result.status == 2 and "since the catalogue last changed" in result.err
    with pytest.raises(InputError, match="since it was opened"):
        splusdist.derive(old_run, tmp_path / "z.csv")
    assert "`derived` is stale and omitted" in command("release", path, "-o", tmp_path / "dr").err
    assert not (tmp_path / "dr/derived.parquet").exists()
    assert command(*derive_arguments).status == command("verify", path).status == 0
    run = splusdist.open_run(path)
    assert len(run.query(statement)) == run.count() < old_run.count()


def test_jellyfish_masses_use_total_magnitudes_and_agree_with_derive(
    finished_run, scheduler, tmp_path
):
    run = splusdist.open_run(shutil.copytree(finished_run, tmp_path / "out", symlinks=True))
    rows = run.catalogue(["id", "mag_g", "mag_i", "mag_total_i"], "mag_r < 17").to_pandas()
    table = rows[["id"]].assign(z=0.019, distance=80.0, ebv=0.1)
    result = jellyfish.sfr(run, table, imf="chabrier", settings=Settings(scheduler=scheduler))
    actual = result.table["log_mass"].to_numpy()
    colour = rows.mag_g - rows.mag_i - 0.1 * (EXTINCTION["g"] - EXTINCTION["i"])
    abs_mag_i = rows.mag_total_i - 0.1 * EXTINCTION["i"] - 5 * np.log10(80e6 / 10)
    assert actual == pytest.approx((1.15 + 0.7 * colour - 0.4 * abs_mag_i).to_numpy(), abs=1e-4)
    assert (rows.mag_i - rows.mag_total_i).max() > 0.1  # so Kron magnitudes would fail
    differences = derive_rows(run, table).log_mass[rows.id].to_numpy() - actual
    assert abs(differences).max() < 0.06  # the study omits the K-correction


def test_run_on_s3_is_derived_and_released(bucket, tmp_path):
    write_run(bucket, 50)
    run = splusdist.open_run(bucket)
    for z in (0.1, 0.2):
        assert set(derive_rows(run, run.catalogue(["id"]).to_pandas().assign(z=z)).redshift) == {z}
    splusdist.release(bucket, tmp_path / "release")
    assert pd.read_parquet(tmp_path / "release/derived.parquet").redshift.tolist() == 50 * [0.2]
