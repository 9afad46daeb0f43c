"""The column statistics and the sky map of a catalogue, in the files that lsdb reads.

hats would prefer a `per_partition_statistics.parquet` to `dataset/_metadata`, but it reads that in
a time that is quadratic in the number of columns: minutes for this catalogue.
"""

import json
import tempfile
from collections import Counter
from collections.abc import Iterable, Sequence
from multiprocessing.pool import ThreadPool
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from splusdist.core.columns import HEALPIX
from splusdist.storage.directory import Checksum, Directory
from splusdist.stores.catalogue.hats import FINEST_ORDER, Cell
from splusdist.stores.run.manifest import PartitionRecord
from splusdist.stores.run.remote import MAX_CONCURRENT_REQUESTS

SKY_MAP_ORDER = 8  # cells of 13.7 arcmin, about 37 per field


def get_summary_path(partition: PartitionRecord) -> str:
    """Return the path in OUT of a partition's summary."""
    return f"{partition.directory}/summary.json"


def count_sky_cells(rows: pa.Table) -> Counter[int]:
    """Return the number of `rows` in each cell of the sky map."""
    return Counter((rows[HEALPIX].to_numpy() >> 2 * (FINEST_ORDER - SKY_MAP_ORDER)).tolist())


def write_summary(output_directory: Directory, partition: PartitionRecord) -> Checksum:
    """Store the row count of each sky cell in a stored partition."""
    sky_map = count_sky_cells(output_directory.read_table(partition.rows_path, [HEALPIX]))
    summary = {"sky_map": list(sky_map.items())}
    return output_directory.write(get_summary_path(partition), json.dumps(summary).encode())


def write_statistics(
    output_directory: Directory, directory: str, partitions: Sequence[PartitionRecord]
) -> None:
    """Write `_metadata` and the sky map of `partitions` into the HATS catalogue at `directory`."""

    def read_footer(partition: PartitionRecord) -> tuple[Cell, pq.FileMetaData]:
        path = output_directory.get_path(partition.rows_path)
        with output_directory.fs.open(path, "rb", cache_type="none") as file:
            return partition.cell, pq.read_metadata(file)

    catalogue_directory = output_directory / directory
    with ThreadPool(MAX_CONCURRENT_REQUESTS) as pool:
        write_footers(catalogue_directory, pool.imap(read_footer, partitions))
        contents = pool.map(output_directory.read, map(get_summary_path, partitions))
    sky_map = Counter[int]()
    for content in contents:
        sky_map.update(dict(json.loads(content)["sky_map"]))
    write_sky_map(catalogue_directory, sky_map)


def write_footers(
    catalogue_directory: Directory, footers: Iterable[tuple[Cell, pq.FileMetaData]]
) -> None:
    """Write `_metadata`, which concatenates the Parquet footers of one or more partitions."""
    metadata = None
    for cell, footer in footers:
        footer.set_file_path(cell.path.removeprefix("dataset/"))
        if metadata is None:
            metadata = footer
        else:
            metadata.append_row_groups(footer)
    assert metadata is not None
    metadata.write_metadata_file(sink := pa.BufferOutputStream())
    catalogue_directory.write("dataset/_metadata", memoryview(sink.getvalue()))


def write_sky_map(catalogue_directory: Directory, row_counts: Counter[int]) -> None:
    """Write a FITS HEALPix map that lists only the cells that have rows."""
    from cdshealpix.skymap import SkymapImplicit

    values = np.zeros(12 * 4**SKY_MAP_ORDER, np.int64)
    values[list(row_counts)] = list(row_counts.values())
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "skymap.fits")
        SkymapImplicit(values, null_value=0).to_explicit().to_fits(path)
        catalogue_directory.write("skymap.fits", path.read_bytes())
