"""The memory of a DuckDB connection that scans many Parquet files."""

import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq

COLUMN_COUNT = 1100  # as in the catalogue
SCAN_SCRIPT = """
import sys
from splusdist.tables.sql import build_parquet_scan, connect_sandbox

connection = connect_sandbox(sys.argv[1:], low_memory=True)
for file_count in (8, 8, 8, 80):
    scan = build_parquet_scan(file_count * sys.argv[1:])
    connection.sql(f"SELECT sum(c0) FROM {scan}").fetchall()
    print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""


def test_low_memory_scan_does_not_grow_with_the_file_count(tmp_path):
    columns = {f"c{index}": [1.0] for index in range(COLUMN_COUNT)}
    pq.write_table(pa.table(columns), path := tmp_path / "wide.parquet")
    output = subprocess.check_output([sys.executable, "-c", SCAN_SCRIPT, path], text=True)
    *_, few_files_peak_kb, many_files_peak_kb = map(int, output.split())
    assert many_files_peak_kb - few_files_peak_kb < 25_000
