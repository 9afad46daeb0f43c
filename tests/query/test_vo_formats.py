"""VOTable, ECSV and streamed FITS, read back by astropy and by TOPCAT's library."""

import shutil
import subprocess
import tracemalloc
import warnings

import numpy as np
import pyarrow as pa
import pytest
from astropy import units
from astropy.io import fits, votable
from astropy.io.votable.ucd import check_ucd
from astropy.table import Table

from splusdist.core.columns import DEFAULT_OUTPUT_COLUMNS, REJECTION_COLUMNS, get_catalogue_columns
from splusdist.core.derived_columns import DERIVED_COLUMNS
from splusdist.core.errors import InputError
from splusdist.core.ucds import get_ucd
from splusdist.stores.catalogue.schema import build_catalogue_schema
from splusdist.tables import read_table
from splusdist.tables.export import export_table
from splusdist.tables.writers import records

TABLE = pa.table(
    {
        "id": ["=1+1", "007", "#3", '<a href="x">&amp;, ]]>', "587722953303916935"],
        "count": [None, 2**62 + 1, -1, 0, 5],
        "small": pa.array([1, None, -3, 0, 127], pa.int8()),
        "flags": pa.array([0, 1, 2, None, 2**30], pa.int32()),
        "single": pa.array([16.5, None, np.inf, -0.25, 3], pa.float32()),
        "double": [0.1, 1e-300, None, 359.99999999999994, -1],
        "is_set": [True, False, True, True, False],
        "maybe": [True, None, False, True, None],
    }
)


def read_file(path):
    return Table.read(path, format="votable" if path.suffix == ".vot" else None)


def stream_table(table, max_rows):
    return pa.RecordBatchReader.from_batches(table.schema, table.to_batches(max_rows))


@pytest.mark.parametrize("name", ["a.vot", "a.ecsv", "a.fits"])
@pytest.mark.parametrize("row_count", [0, 1, 5])
def test_streamed_values_and_nulls_round_trip(tmp_path, name, row_count):
    expected = TABLE.slice(0, row_count)
    assert export_table(stream_table(expected, 2), str(tmp_path / name)) == row_count
    actual = read_file(tmp_path / name)
    assert {name: actual[name].tolist() for name in actual.colnames} == expected.to_pydict()


@pytest.mark.parametrize("name", ["a.vot", "a.ecsv"])
def test_unicode_text_and_column_names_round_trip(tmp_path, name):
    expected = pa.table({"#a <b>, 'σ'": ["plain", "São 🌀", "Ā"], "count_star()": [1, 2, 3]})
    export_table(stream_table(expected, 1), str(tmp_path / name))
    assert read_table(str(tmp_path / name)).columns.to_pydict() == expected.to_pydict()


@pytest.mark.parametrize("name", ["a.vot", "a.ecsv", "a.fits"])
def test_integer_beyond_int64_is_rejected(tmp_path, name):
    table = pa.table({"id": pa.array([2**70], pa.decimal128(38))})
    with pytest.raises(InputError, match="cannot store"):
        export_table(table, str(tmp_path / name))
    assert not list(tmp_path.iterdir())


def test_fits_rejects_column_name_that_exceeds_a_card(tmp_path):
    with pytest.raises(InputError, match="use AS"):
        export_table(pa.table({"a" * 69: [1]}), str(tmp_path / "a.fits"))


@pytest.mark.parametrize("name", ["a.vot", "a.ecsv", "a.fits"])
def test_export_memory_does_not_grow_with_row_count(tmp_path, monkeypatch, name):
    monkeypatch.setattr(records, "MAX_BATCH_BYTES", 2**16)
    export_table(TABLE, str(tmp_path / name))  # imports the libraries
    schema, arrow_bytes = pa.schema({"value": pa.float64()}), []

    def generate_batches():
        for _ in range(100):
            arrow_bytes.append(pa.total_allocated_bytes())
            yield pa.record_batch([np.ones(10_000)], schema=schema)

    tracemalloc.start()
    try:
        reader = pa.RecordBatchReader.from_batches(schema, generate_batches())
        assert export_table(reader, str(tmp_path / name)) == 10**6
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes + np.ptp(arrow_bytes) < 2e6  # the values are 8 MB


def test_every_registered_column_has_a_valid_ucd():
    for column in (
        *get_catalogue_columns(),
        *REJECTION_COLUMNS,
        *DERIVED_COLUMNS,
        *DEFAULT_OUTPUT_COLUMNS.values(),
    ):
        ucd = get_ucd(column.name, column.unit)
        assert ucd and check_ucd(ucd, check_controlled_vocabulary=True), column.name


@pytest.mark.parametrize(
    ("name", "unit", "expected"),
    [
        ("x", "pix", "pos.cartesian.x;instr.det"),
        ("mag_total_err_j0660", "mag", "stat.error;phot.mag;em.opt.R"),
        ("flux_ellip_u", "nanomaggy", "phot.flux.density;em.opt.U"),
        ("rpetro_ellip_z", "arcsec", "phys.angSize;em.opt.I"),
        ("disc_ellip_err", "", "stat.error;src.ellipticity"),
        ("vote_11_6", "", "stat.probability"),
        ("t_type_err", "", "stat.error;src.morph.type"),
        ("spirality_r", "rad", "src.morph.param;em.opt.R"),
        ("colour_g_i_err", "mag", "stat.error;phot.color"),
        ("similarity", "", ""),
    ],
)
def test_ucd_follows_name_and_unit(name, unit, expected):
    assert get_ucd(name, unit) == expected


def test_query_exports_units_and_ucds_of_unmodified_columns(run_directory, command, tmp_path):
    statement = "SELECT id, ra, mag_r, radius / 60 AS radius FROM galaxies LIMIT 3"
    for name in ("a.vot", "a.ecsv"):
        assert command("query", run_directory, statement, "-o", tmp_path / name).status == 0
        columns = read_file(tmp_path / name).columns.values()
        assert [(column.unit, column.meta.get("ucd")) for column in columns] == [
            (None, "meta.id;meta.main"),
            (units.deg, "pos.eq.ra;meta.main"),
            (units.mag, "phot.mag;em.opt.R"),
            (None, None),
        ]
    command("query", run_directory, statement, "-o", tmp_path / "a.fits")
    assert fits.getheader(tmp_path / "a.fits", 1)["TUCD3"] == "phot.mag;em.opt.R"


@pytest.fixture
def all_columns():
    schema = build_catalogue_schema(["spiral"])
    return pa.table([pa.array([None, 1]).cast(field.type) for field in schema], schema=schema)


def test_whole_catalogue_is_a_valid_votable(all_columns, tmp_path):
    export_table(all_columns, str(tmp_path / "a.vot"))
    with warnings.catch_warnings(action="error"):
        table = votable.parse_single_table(tmp_path / "a.vot", verify="exception").to_table()
    assert table.colnames == all_columns.column_names
    assert table["flux_r"].unit.to(units.ABmag, 1) == pytest.approx(22.5, abs=1e-5)


@pytest.mark.skipif(not shutil.which("stilts"), reason="STILTS is not installed")
@pytest.mark.parametrize("name", ["a.vot", "a.ecsv", "a.fits"])
def test_topcat_library_reads_values_and_ucds(all_columns, tmp_path, name):
    expected = TABLE.drop_columns("single")  # STILTS 3.4.7 reads a float32 inf in ECSV as null
    expected = expected.append_column(all_columns.field("ra"), [np.arange(5.0)])
    export_table(expected, str(tmp_path / name))
    output_path = tmp_path / "copy.vot"
    input_format = "ifmt=ecsv" if name.endswith(".ecsv") else "ifmt=(auto)"
    subprocess.run(["stilts", "tcopy", input_format, tmp_path / name, output_path], check=True)
    actual = read_file(output_path)
    assert {name: actual[name].tolist() for name in actual.colnames} == expected.to_pydict()
    assert (actual["ra"].unit, actual["ra"].meta["ucd"]) == (units.deg, "pos.eq.ra;meta.main")
