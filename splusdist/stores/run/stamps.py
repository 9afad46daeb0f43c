"""The model stamps of a patch: `id` and `stamp`, in the rows of its table of galaxies.

They spare inference and training the cube. Without them, both read the cube instead.
"""

import pyarrow as pa

from splusdist.storage.directory import Directory
from splusdist.storage.markers import read_valid_marker, write_marker
from splusdist.stores.run.paths import get_stamps_path

STAMP_COLUMN = "stamp"
ROWS_PER_BATCH = 32  # of the Arrow file: a task reads only the record batches of its rows


def write_stamps(output_directory: Directory, galaxies_path: str, galaxies: pa.Table) -> None:
    """Store the stamps of `galaxies`, which become the table at `galaxies_path`."""
    path, table = get_stamps_path(galaxies_path), galaxies.select(["id", STAMP_COLUMN])
    with pa.ipc.new_file(sink := pa.BufferOutputStream(), table.schema) as writer:
        writer.write_table(table.combine_chunks(), ROWS_PER_BATCH)
    checksum = output_directory.write(path, memoryview(sink.getvalue()))
    write_marker(output_directory, path, known_checksums={path: checksum})


def has_stamps(output_directory: Directory, galaxies_path: str) -> bool:
    """Return whether the stamps of the table at `galaxies_path` are stored."""
    return bool(read_valid_marker(output_directory, get_stamps_path(galaxies_path)))


def read_stamps(
    output_directory: Directory, galaxies_path: str, rows: range | None = None
) -> pa.Table:
    """Read all or some `rows` of the stamps of the table at `galaxies_path`."""
    path = output_directory.get_path(get_stamps_path(galaxies_path))
    is_local, filesystem = output_directory.is_local, output_directory.fs
    with pa.memory_map(path) if is_local else filesystem.open(path, cache_type="none") as file:
        reader = pa.ipc.open_file(file)
        if not rows:
            return reader.read_all() if rows is None else reader.schema.empty_table()
        indices = range(rows[0] // ROWS_PER_BATCH, rows[-1] // ROWS_PER_BATCH + 1)
        table = pa.Table.from_batches(map(reader.get_batch, indices))
    return table.slice(rows.start % ROWS_PER_BATCH, len(rows))
