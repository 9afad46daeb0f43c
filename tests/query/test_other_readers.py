"""Reading the catalogue with other libraries."""

import json

import duckdb
import lsdb
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from astropy import units as u
from astropy.coordinates import SkyCoord
from astropy.table import Table
from hats.io.validation import is_valid_catalog

from benchmarks.query.synthetic import write_run
from splusdist import Flag, open_run

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:No table..len")


@pytest.fixture(scope="module")
def hats(tmp_path_factory):
    write_run(directory := tmp_path_factory.mktemp("hats"), 6000, partition_rows=700)
    return lsdb.open_catalog(directory / "catalogue", columns=["id", "ra", "dec"])


def compute_sorted_ids(catalog):
    return sorted(catalog.compute(progress_bar=False)["id"])


@pytest.mark.parametrize(
    ("ra", "dec", "has_rows"), [(0, 0, True), (1.2, -0.7, True), (180, 60, False)]
)
def test_lsdb_cone(hats, run, all_rows, positions, ra, dec, has_rows):
    expected = sorted(all_rows.id[positions.separation(SkyCoord(ra, dec, unit="deg")).deg < 0.3])
    assert (
        compute_sorted_ids(hats.cone_search(ra, dec, 1080)) == expected
        and bool(expected) == has_rows
    )
    assert sorted(run.cone(ra, dec, 1080)["id"].to_pylist()) == expected


def test_hats_validator_accepts_catalogue(hats):
    assert is_valid_catalog(hats.hc_structure.catalog_base_dir, strict=True, verbose=False)


def test_lsdb_box_across_ra_0(hats, all_rows):
    ra, dec = all_rows.ra, all_rows.dec
    inside = all_rows[((ra > 359.5) | (ra < 0.4)) & dec.between(-0.6, 0.3)]
    assert inside.ra.min() < 1 and inside.ra.max() > 359
    assert compute_sorted_ids(hats.box_search((359.5, 0.4), (-0.6, 0.3))) == sorted(inside.id)


def test_lsdb_cross_match_equals_run_match(hats, run, positions):
    offset_positions = positions[::7].directional_offset_by(
        70 * u.deg, np.linspace(0, 3, 858) * u.arcsec
    )
    user_table = pd.DataFrame(
        {"ra": offset_positions.ra.deg, "dec": offset_positions.dec.deg, "number": np.arange(858)}
    )
    expected = hats.crossmatch(
        lsdb.from_dataframe(user_table, margin_threshold=None, highest_order=0),
        radius_arcsec=2,
        suffixes=("", "_user"),
        suffix_method="all_columns",
    ).compute(progress_bar=False)
    expected = expected.sort_values("_dist_arcsec").drop_duplicates("number_user")
    actual = run.match(user_table, 2).to_pandas()
    assert len(actual) > 500
    assert set(zip(expected.id, expected.number_user, strict=True)) == set(
        zip(actual.id, actual.number, strict=True)
    )


def test_lsdb_duckdb_pandas_and_astropy_read_a_real_run(finished_run):
    expected = open_run(finished_run).catalogue().to_pandas().set_index("id")
    dataset = finished_run / "catalogue/dataset"
    tables = [
        lsdb.open_catalog(finished_run / "catalogue").compute(progress_bar=False),
        duckdb.sql(f"FROM '{dataset}/*/*/*.parquet'").df(),
        pd.read_parquet(dataset),
        pd.concat(
            Table.read(file, include_names=["id", "mag_r", "mag_u"]).to_pandas()
            for file in dataset.glob("*/*/*.parquet")
        ),
    ]
    for table in tables:
        table = pd.DataFrame(table[["id", "mag_r", "mag_u"]]).set_index("id").loc[expected.index]
        np.testing.assert_array_equal(table.astype(float), expected[["mag_r", "mag_u"]])


def test_files_have_column_metadata_and_provenance(finished_run):
    dataset, manifest = finished_run / "catalogue/dataset", open_run(finished_run).manifest
    for file in [*dataset.glob("*/*/*.parquet"), dataset / "_common_metadata"]:
        schema = pq.read_schema(file)
        assert all(field.metadata[b"description"] for field in schema)
        assert all(u.Unit(field.metadata[b"unit"].decode()) is not None for field in schema)
        assert schema.field("sersic_rhalf_r").metadata[b"unit"] == b"arcsec"
        assert json.loads(schema.metadata[b"flags"])["EDGE"] == Flag.EDGE
    provenance = json.loads(schema.metadata[b"provenance"])
    assert provenance["version"] == manifest.version and provenance["fields"] == [
        "SIM-0001",
        "SIM-0002",
    ]
    assert provenance["classifier"]["key"] == manifest.classifier.key
    assert provenance["settings"]["zero_points"] == "zero_points.csv"
