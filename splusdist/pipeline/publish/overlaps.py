"""Resolving overlaps one group of patches at a time, so that no process loads all the rows.

A group's result is a selection table: its patches' detections, each with the id it resolves to.
"""

import io
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.spatial import KDTree

from splusdist.core.columns import HEALPIX
from splusdist.core.coordinates import compute_unit_vectors
from splusdist.core.hashing import compute_digest
from splusdist.pipeline.publish.detections import (
    DETECTION_SCHEMA,
    INPUT_COLUMNS,
    MAX_MATCH_RADIUS_ARCSEC,
    build_detection_table,
    select_primary_detections,
)
from splusdist.pipeline.publish.duplicates import COMPARED_COLUMNS, compute_differences
from splusdist.stages.footprint import MOC_ORDER
from splusdist.storage.directory import Directory
from splusdist.storage.markers import compute_checksums, read_marker, write_marker
from splusdist.stores.catalogue import hats
from splusdist.stores.run.manifest import PatchRecord
from splusdist.stores.run.paths import CHOICES, get_footprint_path

VERSION = 1
MAX_GROUP_PATCHES = 64
# Whether a detection is primary depends on its matches, and on theirs in turn. The margin covers
# a chain of ten matches at the maximum radius.
MARGIN_DEG = 10 * MAX_MATCH_RADIUS_ARCSEC / 3600
MIN_PARENT_RATIO = 1.1  # of the radii of a patch and of a cut-out from it
REGION_ORDER = 4  # HEALPix cells of 13 square degrees

# The files in a group's directory, and the stored names of two columns of its selection table.
SELECTION_FILE, PAIRS_FILE, FOOTPRINT_FILE = "views.parquet", "pairs.parquet", "footprint.npy"
IS_PRIMARY, PRIMARY_ID = "won", "winner"
SELECTION_SCHEMA = pa.schema(
    {
        **{name: DETECTION_SCHEMA.field(name).type for name in ("id", "patch", "row", "ra", "dec")},
        HEALPIX: pa.int64(),
        "targeted": pa.bool_(),
        IS_PRIMARY: pa.bool_(),
        PRIMARY_ID: pa.string(),
    }
)


class GroupMember(NamedTuple):
    """A patch that a group reads. The order of the attributes is part of the group's key."""

    name: str
    field: str
    galaxies_path: str
    crc: int
    is_targeted: bool
    is_cutout: bool  # a larger patch of its field contains its centre
    is_owned: bool  # False for a neighbouring patch, whose rows another group resolves


class ResolvedGroup(NamedTuple):
    """A stored selection table."""

    directory: str  # relative to OUT
    # (HEALPix pixel of REGION_ORDER, patch name, count of the patch's primary rows in that pixel)
    row_counts: list[tuple[int, str | None, int]]


def read_selection(
    output_directory: Directory, group_directory: str, columns: Sequence[str] | None = None
) -> pa.Table:
    """Return `columns` of a group's selection table, which has SELECTION_SCHEMA."""
    return output_directory.read_table(f"{group_directory}/{SELECTION_FILE}", columns)


def read_pairs(output_directory: Directory, group_directory: str) -> pa.Table:
    """Return the differences between a group's duplicate detections and their primaries."""
    return output_directory.read_table(f"{group_directory}/{PAIRS_FILE}")


def read_footprint(output_directory: Directory, group_directory: str) -> np.ndarray:
    """Return a group's footprint as HEALPix ranges of order 29, with shape (range count, 2)."""
    return _read_array(output_directory, f"{group_directory}/{FOOTPRINT_FILE}")


def group_patches(patches: Mapping[str, PatchRecord]) -> list[list[GroupMember]]:
    """Partition patches by HEALPix cell, and add to each group the patches that it may overlap.

    Adding or removing a patch leaves distant groups unchanged, so their results are reused.
    """
    names = sorted(patches)
    records = [patches[name] for name in names]
    ra, dec, radii_deg = np.array([record.circle for record in records]).T
    points = compute_unit_vectors(ra, dec)
    padded_radii = np.radians(radii_deg + MARGIN_DEG / 2)
    tree = KDTree(points)

    def find_overlapping_patches(index: int) -> list[int]:
        search_radius = padded_radii[index] + padded_radii.max()
        candidates = np.array(tree.query_ball_point(points[index], search_radius))
        separations = np.linalg.norm(points[candidates] - points[index], axis=1)
        return candidates[separations <= padded_radii[index] + padded_radii[candidates]].tolist()

    @cache
    def is_cutout(index: int) -> bool:
        return any(
            records[other].field == records[index].field
            and radii_deg[other] > MIN_PARENT_RATIO * radii_deg[index]
            and np.linalg.norm(points[other] - points[index]) < np.radians(radii_deg[other])
            for other in find_overlapping_patches(index)
        )

    def create_member(index: int, is_owned: bool) -> GroupMember:
        record = records[index]
        return GroupMember(
            name=names[index],
            field=record.field,
            galaxies_path=record.galaxies,
            crc=record.crc,
            is_targeted=record.mag_limit is None,
            is_cutout=is_cutout(index),
            is_owned=is_owned,
        )

    healpix_indices = hats.compute_healpix_index(ra, dec)
    order = np.argsort(healpix_indices, kind="stable")
    groups = []
    for _, cell_slice in hats.partition_rows(healpix_indices[order], MAX_GROUP_PATCHES):
        owned_indices = set(order[cell_slice].tolist())
        member_indices = sorted(set().union(*map(find_overlapping_patches, owned_indices)))
        groups.append([create_member(index, index in owned_indices) for index in member_indices])
    return groups


def resolve_group(
    output_directory: Directory, members: Sequence[GroupMember], match_radius_arcsec: float
) -> ResolvedGroup:
    """Write a group's selection table, duplicate pairs and footprint, unless they are stored."""
    key = compute_digest(VERSION, members, match_radius_arcsec, COMPARED_COLUMNS)
    directory = f"{CHOICES}/{key}"
    marker = read_marker(output_directory, directory)
    if marker and marker.files == compute_checksums(output_directory, directory):
        return ResolvedGroup(directory, marker.metadata["counts"])

    detections = pa.concat_tables(
        build_detection_table(
            output_directory.read_table(member.galaxies_path, INPUT_COLUMNS),
            member.field,
            member.name,
            member.is_targeted,
            member.is_cutout,
        )
        for member in members
    ).combine_chunks()
    ranked, primary_indices = select_primary_detections(detections, match_radius_arcsec)
    is_primary = primary_indices == np.arange(len(ranked))
    owned_members = [member for member in members if member.is_owned]
    owned_names = pa.array([member.name for member in owned_members])
    is_owned = pc.is_in(ranked["patch"], owned_names).to_numpy()

    duplicate_indices = np.flatnonzero(is_owned & ~is_primary)
    pairs = compute_differences(
        ranked.take(duplicate_indices), ranked.take(primary_indices[duplicate_indices])
    )
    output_directory.write_table(f"{directory}/{PAIRS_FILE}", pairs)
    _write_group_footprint(output_directory, directory, owned_members)
    rows = ranked.append_column(IS_PRIMARY, [is_primary])
    rows = rows.append_column(PRIMARY_ID, ranked["id"].take(primary_indices))
    return _write_selection(output_directory, directory, rows.filter(is_owned))


def resolve_uncovered_targets(
    output_directory: Directory, target_list_path: str, selection_paths: Sequence[str]
) -> ResolvedGroup:
    """Write a selection table of the targets that no group in `selection_paths` has measured.

    Each gets a catalogue row without measurements.
    """
    targets = output_directory.read_table(target_list_path, ["id", "ra", "dec"])
    target_count = len(targets)
    measured_ids = pa.concat_tables(
        read_selection(output_directory, path, ["id"]) for path in selection_paths
    )["id"]
    rows = pa.table(
        {
            **{name: targets[name] for name in targets.column_names},
            "patch": pa.nulls(target_count, pa.string()),
            "row": np.arange(target_count),
            "targeted": np.ones(target_count, bool),
            IS_PRIMARY: np.ones(target_count, bool),
            PRIMARY_ID: targets["id"],
        }
    )
    is_uncovered = pc.invert(pc.is_in(targets["id"], measured_ids))
    directory = f"{CHOICES}/{compute_digest(VERSION, target_list_path, selection_paths)}"
    return _write_selection(output_directory, directory, rows.filter(is_uncovered))


def _write_group_footprint(
    output_directory: Directory, group_directory: str, members: Sequence[GroupMember]
) -> None:
    from mocpy import MOC  # it imports matplotlib and networkx, which the client does not need

    paths = [get_footprint_path(member.galaxies_path) for member in members]
    ranges = np.concatenate([_read_array(output_directory, path) for path in paths])
    buffer = io.BytesIO()
    np.save(buffer, MOC.from_depth29_ranges(MOC_ORDER, ranges).to_depth29_ranges)
    output_directory.write(f"{group_directory}/{FOOTPRINT_FILE}", buffer.getvalue())


def _read_array(output_directory: Directory, path: str) -> np.ndarray:
    return np.load(io.BytesIO(output_directory.read(path)))


def _write_selection(
    output_directory: Directory, group_directory: str, rows: pa.Table
) -> ResolvedGroup:
    healpix_indices = hats.compute_healpix_index(rows["ra"].to_numpy(), rows["dec"].to_numpy())
    selection = rows.append_column(HEALPIX, [healpix_indices])
    selection = selection.select(SELECTION_SCHEMA.names).cast(SELECTION_SCHEMA)
    output_directory.write_table(f"{group_directory}/{SELECTION_FILE}", selection)

    primaries = selection.filter(selection[IS_PRIMARY])
    pixels = primaries[HEALPIX].to_numpy() >> 2 * (hats.FINEST_ORDER - REGION_ORDER)
    counter = Counter(zip(pixels.tolist(), primaries["patch"].to_pylist(), strict=True))
    row_counts = [(pixel, patch, row_count) for (pixel, patch), row_count in counter.items()]
    write_marker(output_directory, group_directory, counts=row_counts)
    return ResolvedGroup(group_directory, row_counts)
