import csv

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from astropy.io import fits
from astropy.table import Table

from splusdist.core.errors import InputError
from splusdist.tables.export import export_table

TABLE = pa.table(
    {
        "id": ["=1+1", "587722953303916935"],
        "dec": [-1.5, 2.0],
        "mag_r": pa.array([16.5, None], pa.float32()),
        "count": [None, 3],
    }
)


def test_csv_escapes_formulas(tmp_path):
    export_table(TABLE, str(tmp_path / "a.csv"))
    assert list(csv.reader((tmp_path / "a.csv").read_text().splitlines()))[1:] == [
        ["'=1+1", "-1.5", "16.5", ""],
        ["587722953303916935", "2", "", "3"],
    ]


@pytest.mark.parametrize("arrow_type", [pa.large_string(), pa.dictionary(pa.int8(), pa.string())])
def test_csv_escapes_formulas_in_all_string_types_and_column_names(tmp_path, arrow_type):
    export_table(
        pa.table({"@a": pa.array([" =1", "-x", "x-"], arrow_type)}), str(tmp_path / "a.csv")
    )
    cells = list(csv.reader((tmp_path / "a.csv").read_text().splitlines()))
    assert cells == [["'@a"], ["' =1"], ["'-x"], ["x-"]]


def test_failed_stream_preserves_existing_file(tmp_path):
    def generate_batches():
        yield from TABLE.to_batches()
        raise OSError("stream interrupted")

    (tmp_path / "a.csv").write_text("old")
    with pytest.raises(OSError, match="stream interrupted"):
        export_table(
            pa.RecordBatchReader.from_batches(TABLE.schema, generate_batches()),
            str(tmp_path / "a.csv"),
        )
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_parquet_and_fits_keep_nulls(tmp_path):
    export_table(TABLE, str(tmp_path / "new/a.parquet"))
    assert pq.read_table(tmp_path / "new/a.parquet") == TABLE
    export_table(TABLE, str(tmp_path / "a.FITS"))
    table = Table.read(tmp_path / "a.FITS", format="fits")
    assert list(table["id"]) == TABLE["id"].to_pylist()
    np.testing.assert_array_equal([table["mag_r"].mask, table["count"].mask], [[0, 1], [1, 0]])
    export_table(TABLE.slice(0, 0), str(tmp_path / "none.fits"))
    assert len(Table.read(tmp_path / "none.fits")) == 0


@pytest.mark.parametrize(
    ("table", "name", "message"),
    [
        (TABLE, "a.xlsx", r"end it in \.parquet"),
        (pa.table({f"c{n}": [1] for n in range(1000)}), "a.fits", "999 columns at most"),
        (pa.table([[1], [2]], names=["id", "id"]), "a.parquet", "two columns are called 'id'"),
        (pa.table({"id": ["São"]}), "a.fits", "FITS cannot store"),
    ],
)
def test_unsupported_tables_are_rejected(tmp_path, table, name, message):
    with pytest.raises(InputError, match=message):
        export_table(table, str(tmp_path / name))
    assert not list(tmp_path.iterdir())


def test_unsupported_types_become_text_or_are_rejected(tmp_path):
    span = pa.array([(0, 1, 0)], pa.month_day_nano_interval())
    table = pa.table({"none": pa.array([[]], pa.list_(pa.int8())), "blob": [b"\xff"], "span": span})
    for name in ("a.csv", "a.fits"):
        export_table(table, str(tmp_path / name))
        assert Table.read(tmp_path / name)["none"][0] == "[]"
    with pytest.raises(InputError, match=r"a\.parquet: Parquet cannot store"):
        export_table(table, str(tmp_path / "a.parquet"))


@pytest.mark.parametrize("name", ["a.csv", "a.fits"])
def test_single_column_preserves_null_rows_and_integer_precision(tmp_path, name):
    ids = [587722953303916935, None, 1]
    for arrow_type in (pa.int64(), pa.decimal128(38)):
        export_table(pa.table({"id": pa.array(ids, arrow_type)}), str(tmp_path / name))
        assert Table.read(tmp_path / name)["id"].tolist() == ids


def test_fits_stores_unsigned_ids(tmp_path):
    export_table(pa.table({"id": pa.array([2**64 - 3], pa.uint64())}), str(tmp_path / "a.fits"))
    assert Table.read(tmp_path / "a.fits")["id"].tolist() == [2**64 - 3]


@pytest.mark.parametrize("cells", [[], [None], ["", "a b", None, "longest"]])
def test_fits_stores_text_of_any_length(tmp_path, cells):
    column = pa.chunked_array([cells[:1], cells[1:]], pa.string())
    export_table(
        pa.table({"a": column, "n": pa.array(range(len(cells)), "int64")}), f"{tmp_path}/a.fits"
    )
    assert fits.getdata(tmp_path / "a.fits")["a"].tolist() == [cell or "" for cell in cells]
