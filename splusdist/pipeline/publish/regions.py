"""Dividing the primary rows into partitions. The client needs only the row count of each region."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from splusdist.core.columns import HEALPIX
from splusdist.core.hashing import compute_digest
from splusdist.pipeline.publish.overlaps import (
    IS_PRIMARY,
    REGION_ORDER,
    SELECTION_SCHEMA,
    ResolvedGroup,
    read_selection,
)
from splusdist.pipeline.publish.partitions import PartitionConfig, PatchRows, write_partition
from splusdist.storage.directory import Directory
from splusdist.storage.markers import read_valid_marker, write_marker
from splusdist.stores.catalogue import hats
from splusdist.stores.catalogue.hats import Cell
from splusdist.stores.run.catalogue_statistics import write_summary
from splusdist.stores.run.manifest import PartitionRecord

# A region with more is split, if possible: each patch costs the writer time, however few its rows.
MAX_REGION_PATCHES = 250


class _PatchCellCount(NamedTuple):
    """The count of one patch's primary rows in one HEALPix cell of REGION_ORDER."""

    pixel: int
    patch: str | None
    row_count: int
    selection_path: str


class SkyRegion(NamedTuple):
    """The work of one task: a partition, or several if a cell of REGION_ORDER has too many rows."""

    cell: Cell
    selection_paths: list[str]
    patches: set[str | None]  # None stands for the uncovered targets


def plan_regions(groups: Sequence[ResolvedGroup], max_rows: int) -> list[SkyRegion]:
    """Return the regions that contain rows, in HEALPix order.

    An empty catalogue gets one empty region, so that every reader finds the schema.
    """

    def split_cells(counts: list[_PatchCellCount], order: int) -> Iterator[SkyRegion]:
        counts_by_pixel = defaultdict(list)
        for count in counts:
            counts_by_pixel[count.pixel >> 2 * (REGION_ORDER - order)].append(count)
        for pixel, cell_counts in sorted(counts_by_pixel.items()):
            patches = {count.patch for count in cell_counts}
            row_count = sum(count.row_count for count in cell_counts)
            is_too_large = row_count > max_rows or len(patches) > MAX_REGION_PATCHES
            if is_too_large and order < REGION_ORDER:
                yield from split_cells(cell_counts, order + 1)
            else:
                selection_paths = sorted({count.selection_path for count in cell_counts})
                yield SkyRegion(Cell(order, pixel), selection_paths, patches)

    counts = [
        _PatchCellCount(*entry, group.directory) for group in groups for entry in group.row_counts
    ]
    return list(split_cells(counts, 0)) or [SkyRegion(Cell(0, 0), [], set())]


def write_region(
    output_directory: Directory,
    region: SkyRegion,
    sources: Mapping[str | None, PatchRows],
    config: PartitionConfig,
    max_rows: int,
) -> list[PartitionRecord]:
    """Write the partitions of a region that are not stored yet.

    Parameters
    ----------
    output_directory : Directory
    region : SkyRegion
    sources : Mapping[str or None, PatchRows]
        The files of each of `region.patches`. Their `row_indices` are ignored.
    config : PartitionConfig
    max_rows : int
        The row count above which a partition is split.

    Returns
    -------
    list[PartitionRecord]
        All the partitions of the region, including those that were reused.
    """
    shift = 2 * (hats.FINEST_ORDER - region.cell.order)
    is_in_region = pc.shift_right(pc.field(HEALPIX), shift) == region.cell.pixel
    tables = [
        read_selection(output_directory, path).filter(pc.field(IS_PRIMARY) & is_in_region)
        for path in region.selection_paths
    ]
    primaries = pa.concat_tables([SELECTION_SCHEMA.empty_table(), *tables]).sort_by(HEALPIX)
    records = []
    for cell, row_slice in hats.partition_rows(primaries[HEALPIX].to_numpy(), max_rows):
        rows_by_patch = primaries[row_slice].group_by("patch").aggregate([("row", "list")])
        cell_sources = [
            sources[group["patch"]]._replace(row_indices=sorted(group["row_list"]))
            for group in rows_by_patch.sort_by("patch").to_pylist()
        ]
        finer_cell = max(cell, region.cell)
        records.append(_ensure_partition(output_directory, finer_cell, cell_sources, config))
    return records


def _ensure_partition(
    output_directory: Directory, cell: Cell, sources: list[PatchRows], config: PartitionConfig
) -> PartitionRecord:
    """Write a partition and its summary, unless they are stored, and return its record."""
    record = PartitionRecord(
        order=cell.order,
        pixel=cell.pixel,
        row_count=sum(len(source.row_indices) for source in sources),
        vector_count=0,
        key=compute_digest(cell, sources, config.key),
    )
    marker = read_valid_marker(output_directory, record.directory)
    if not marker:
        directory = output_directory / record.directory
        vector_count = write_partition(output_directory, directory, cell, sources, config)
        write_summary(output_directory, record)
        marker = write_marker(output_directory, record.directory, vectors=vector_count)
    return record.model_copy(
        update={"files": marker.files, "vector_count": marker.metadata["vectors"]}
    )
