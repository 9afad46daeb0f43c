"""The published version that a run starts from."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from multiprocessing.pool import ThreadPool

import pyarrow as pa

from splusdist.inputs.targets import Targets
from splusdist.pipeline.planning.target_list import convert_to_targets
from splusdist.storage.directory import Directory
from splusdist.stores.run.manifest import Fault, Manifest, PatchRecord
from splusdist.stores.run.remote import MAX_CONCURRENT_REQUESTS


@dataclass(frozen=True, eq=False)
class Baseline:
    """A manifest, with its patch records in the current format and its target list."""

    output_directory: Directory
    manifest: Manifest
    patches: dict[str, PatchRecord]
    target_list: pa.Table | None

    @cached_property
    def targets(self) -> Targets | None:
        return None if self.target_list is None else convert_to_targets(self.target_list)

    @property
    def unresolved_faults(self) -> list[Fault]:
        """The faults of unpublished fields, which a run without images cannot resolve."""
        published_fields = {record.field for record in self.patches.values()}
        return [fault for fault in self.manifest.faults if fault.field not in published_fields]


def read_published_rows(
    output_directory: Directory, manifest: Manifest, columns: Sequence[str]
) -> Iterator[pa.Table]:
    """Yield `columns` of each partition. Those that `verify --discard` removed are skipped."""

    def read_partition(path: str) -> pa.Table | None:
        try:
            return output_directory.read_table(path, columns)
        except FileNotFoundError:
            return None

    with ThreadPool(MAX_CONCURRENT_REQUESTS) as pool:
        paths = [partition.rows_path for partition in manifest.partitions]
        yield from (rows for rows in pool.imap(read_partition, paths) if rows is not None)
