"""Tests of compressed tables, archives and Parquet directories."""

import bz2
import gzip
import lzma
import tracemalloc
import zipfile

import lsdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from compression import zstd

from splusdist.core.errors import InputError
from splusdist.inputs.targets import read_targets
from splusdist.tables import read_table, storage

COMPRESSORS = {"gz": gzip.compress, "bz2": bz2.compress, "xz": lzma.compress, "zst": zstd.compress}
HEADER, ROW = b"id,ra,dec\n", b"galaxy,10.5,-20\n"
MEBIBYTE = ROW * 2**16


@pytest.mark.parametrize("extension", COMPRESSORS)
def test_file_that_expands_to_19_gib_is_rejected_before_full_decompression(tmp_path, extension):
    member = COMPRESSORS[extension](MEBIBYTE)
    # A reader that reaches the corrupt block, after 1 GiB, fails with another message.
    content = member * 1024 + member[:12] + b"\xff" * 64 + member * 18 * 1024
    (path := tmp_path / f"t.csv.{extension}").write_bytes(content)
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=r"about 1\d\.\d GiB uncompressed, .* is 8 GiB"):
            read_table(path)
        assert tracemalloc.get_traced_memory()[1] < 64 * 2**20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("extension", [*COMPRESSORS, "zip"])
def test_limit_applies_to_the_exact_expanded_size(tmp_path, monkeypatch, extension):
    path, content = tmp_path / f"t.csv.{extension}", HEADER + ROW * 1000
    if extension == "zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("__MACOSX/._t.csv", b"\0\5")
            archive.writestr("t.csv", content)
    else:
        path.write_bytes(COMPRESSORS[extension](content))
    monkeypatch.setattr(storage, "MAX_TABLE_BYTES", len(content))
    assert len(read_table(path)) == 1000
    monkeypatch.setattr(storage, "MAX_TABLE_BYTES", len(content) - 1)
    with pytest.raises(InputError, match="uncompressed"):
        read_table(path)


def test_limit_applies_to_the_decoded_parquet_columns_in_use(tmp_path, monkeypatch):
    columns = {"ra": np.zeros(10_000), "dec": np.zeros(10_000), "z": np.zeros(10_000)}
    pq.write_table(pa.table(columns), path := tmp_path / "t.parquet")
    monkeypatch.setattr(storage, "MAX_TABLE_BYTES", 100_000)
    assert len(read_targets(str(path)).ids) == 10_000
    with pytest.raises(InputError, match="uncompressed"):
        read_table(path)


def test_archive_of_two_tables_is_rejected(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "t.zip", "w") as archive:
        for name in ("a.csv", "b.csv"):
            archive.writestr(name, HEADER + ROW)
    with pytest.raises(InputError, match=r"2 files \(a.csv, b.csv\)"):
        read_table(path)


def test_hats_collection_from_lsdb_reads_its_primary_catalogue(tmp_path):
    rng, ids = np.random.default_rng(0), [f"g{index:03}" for index in range(400)]
    frame = pd.DataFrame(
        {"id": ids, "ra": rng.uniform(44, 46, 400), "dec": rng.uniform(-1, 1, 400)}
    )
    catalogue = lsdb.from_dataframe(frame, catalog_name="my:é", margin_threshold=600)
    collection = tmp_path / "collection"
    catalogue.write_catalog(collection, create_thumbnail=True, progress_bar=False)
    assert len(lsdb.open_catalog(collection).margin.compute()) > 0
    for path in (collection, collection / "my:é", collection / "my:é" / "dataset"):
        assert sorted(read_targets(str(path)).ids) == ids
    with pytest.raises(InputError, match="contains 2 HATS catalogues"):
        read_table(tmp_path)
    (collection / "my:é").rename(tmp_path / "moved")
    with pytest.raises(InputError, match="hats_primary_table_url=my:é, which does not exist"):
        read_table(collection)


def test_parquet_directory_skips_hidden_files_and_rejects_other_columns(tmp_path):
    (tmp_path / "_temporary").mkdir()
    for name in ("a.parquet", "b.parquet", "._a.parquet", "_temporary/a.parquet"):
        pq.write_table(pa.table({"ra": [1.0], "dec": [2.0]}), tmp_path / name)
    assert len(read_table(tmp_path)) == 2
    pq.write_table(pa.table({"ra": [1.0], "dec": [2.0], "ebv": [0.1]}), tmp_path / "c.parquet")
    with pytest.raises(InputError, match=r"c\.parquet has the column 'ebv'"):
        read_targets(str(tmp_path))
