"""The user's dust maps. Inference and publishing apply them, so no measurement depends on them."""

import posixpath
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from splusdist.core.errors import wrap_read_errors
from splusdist.core.hashing import compute_digest
from splusdist.inputs.discovery import File, list_files
from splusdist.inputs.dust import sample_reddening
from splusdist.storage.directory import Directory
from splusdist.storage.filesystems import open_filesystem
from splusdist.storage.markers import read_valid_marker, write_marker
from splusdist.stores.run.manifest import InputRecord
from splusdist.stores.run.paths import WORKER_COPIES


def find_dust_maps(locations: Sequence[str]) -> list[InputRecord]:
    """Return the files of `--dust-map`. Raises InputError for an invalid map, before any work."""
    dust_maps = []
    for location in locations:
        with wrap_read_errors(location):
            dust_maps += [InputRecord(*file) for file in list_files(location, ("",), "dust map")]
    if dust_maps:
        sample_reddening([file.url for file in dust_maps], np.zeros(1), np.zeros(1))
    return dust_maps


def compute_dust_key(dust_maps: Sequence[InputRecord]) -> str:
    """Return a digest of the maps' identities, which does not depend on their directories."""
    return compute_digest([File(*file).identity for file in dust_maps])


def fill_reddening(rows: pa.Table, dust_urls: Sequence[str]) -> pa.Table:
    """Fill null values of `ebv` from the maps; a value from the target table takes precedence."""
    if not (dust_urls and len(rows)):
        return rows
    map_ebv = sample_reddening(dust_urls, rows["ra"].to_numpy(), rows["dec"].to_numpy())
    ebv = pa.array(map_ebv, from_pandas=True)
    if (index := rows.schema.get_field_index("ebv")) < 0:
        return rows.append_column("ebv", ebv)
    return rows.set_column(index, rows.field(index), pc.coalesce(rows["ebv"], ebv))


def copy_dust_map(output_directory: Directory, file: InputRecord) -> str:
    """Copy a map to OUT, for workers that do not share the client's disk, and return its URL."""
    directory = f"{WORKER_COPIES}/{compute_dust_key([file])}"
    copy_path = f"{directory}/{posixpath.basename(file.url)}"
    if not read_valid_marker(output_directory, directory):
        filesystem, source_path = open_filesystem(file.url)
        output_directory.write(copy_path, filesystem.cat_file(source_path))
        write_marker(output_directory, directory)
    return output_directory.get_url(copy_path)
