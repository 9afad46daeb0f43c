"""Grouping images into patches: the bands of one field on one region of sky."""

import math
import posixpath
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

from astropy.wcs import WCS
from scipy.spatial import KDTree

from splusdist.core.bands import BANDS
from splusdist.core.errors import InputError
from splusdist.core.hashing import compute_digest
from splusdist.inputs.contents import ExportedFileError, NotAnImageError, read_contents
from splusdist.inputs.discovery import File, read_concurrently
from splusdist.inputs.grids import Grid, Placement, UnsupportedWcsError
from splusdist.inputs.images import Image
from splusdist.inputs.names import (
    find_survey_field,
    is_by_product,
    normalise_field_name,
    parse_file_name,
)
from splusdist.inputs.weights import WeightMap, match_weight_maps

# Files with unrelated names form one patch if their position and size agree to this fraction.
MATCH_TOLERANCE = 0.1
MAX_SCALE_RATIO = 2  # between the pixel scales of the bands of one patch

FileSetKey = tuple[str, str]  # directory and stem: equal for names that differ only in the band


@dataclass(frozen=True, eq=False, slots=True)
class Patch:
    """The images from which one cube is made."""

    name: str
    images: tuple[Image, ...]  # one per band, in the order of BANDS
    weights: tuple[WeightMap | None, ...]
    grid: Grid  # of the cube: that of r, or else of the most bands; rectified if necessary
    centre: tuple[float, float]  # RA, Dec in degrees
    pixel_scale: float  # arcsec

    @property
    def field(self) -> str:
        return self.images[0].field

    @property
    def bands(self) -> tuple[str, ...]:
        return tuple(image.band for image in self.images)

    @property
    def shape(self) -> tuple[int, int]:
        return self.grid.shape

    @property
    def radius_deg(self) -> float:
        """The radius of the circle through its corners."""
        return math.hypot(*self.shape) / 2 * self.pixel_scale / 3600

    @property
    def wcs(self) -> WCS:
        return self.grid.wcs

    @property
    def files(self) -> list[File]:
        return list(dict.fromkeys(part.file for part in (*self.images, *self.weights) if part))


@dataclass
class InputInventory:
    """The patches among the input files, and the reason why each other file is unused."""

    patches: list[Patch] = field(default_factory=list)
    faults: list[tuple[str, str]] = field(default_factory=list)  # field, error message
    skipped: list[str] = field(default_factory=list)  # the reason for each file that is no input
    unread: list[str] = field(default_factory=list)  # likewise for extensions beside an image
    exported: list[str] = field(default_factory=list)  # the `skipped` entries of splusdist exports


class _ImageGroup(NamedTuple):
    """Images of one field. `placement` is that of the first."""

    placement: Placement
    images: list[Image]

    @property
    def bands(self) -> frozenset[str]:
        return frozenset(image.band for image in self.images)


def group_images(files: list[File]) -> InputInventory:
    """Read the headers of `files` and group their images into patches.

    Parameters
    ----------
    files
        Images, weight maps and any other FITS files, as `find_files` returns them.

    Returns
    -------
    InputInventory
        A patch with an invalid file is omitted entirely, and the error is listed in `faults`.
    """
    inventory, weight_files, image_files = InputInventory(), list[File](), list[File]()
    for file in files:
        if is_by_product(file.url):
            inventory.skipped.append(f"{file.url} is named as a mask or another by-product")
        elif parse_file_name(file.url).is_weight_map:
            weight_files.append(file)
        else:
            image_files.append(file)
    file_errors: dict[FileSetKey, list[str]] = defaultdict(list)
    images_by_field = _read_images(image_files, inventory, file_errors)
    all_images = (image for images in images_by_field.values() for image in images)
    weight_maps = match_weight_maps(weight_files, all_images, inventory.skipped)

    failed_fields: dict[FileSetKey, str] = {}
    for field_name, images in sorted(images_by_field.items()):
        for placement, members in _merge_groups(_group_by_grid(images, file_errors)):
            grid = placement.rectified or members[0].grid  # before sorting changes the first
            members.sort(key=lambda image: list(BANDS).index(image.band))
            matches = [weight_maps.get(image) for image in members]
            messages = list(_describe_duplicate_bands(members))
            messages += [str(match) for match in matches if isinstance(match, InputError)]
            inventory.faults += [(field_name, message) for message in messages]
            member_keys = (_get_file_set_key(image.file) for image in members)
            failed_keys = file_errors.keys() & member_keys if file_errors else set()
            failed_fields.update(dict.fromkeys(failed_keys, field_name))
            if messages or failed_keys:
                continue
            weights = tuple(match if isinstance(match, WeightMap) else None for match in matches)
            name = f"{field_name}_{compute_digest(placement.key)[:10]}"
            inventory.patches.append(
                Patch(name, tuple(members), weights, grid, placement.centre, placement.scale)
            )
    for key, messages in file_errors.items():
        _, stem = key
        field_name = failed_fields.get(key) or find_survey_field(stem) or normalise_field_name(stem)
        inventory.faults += [(field_name, message) for message in dict.fromkeys(messages)]
    return inventory


def _read_images(
    files: list[File], inventory: InputInventory, file_errors: dict[FileSetKey, list[str]]
) -> dict[str, list[Image]]:
    """Return the images by field, and record other files in `inventory` or `file_errors`."""
    images_by_field: dict[str, list[Image]] = defaultdict(list)
    for file, result in zip(files, read_concurrently(read_contents, files), strict=True):
        if isinstance(result, NotAnImageError):
            inventory.skipped.append(str(result))
            if isinstance(result, ExportedFileError):
                inventory.exported.append(str(result))
        elif isinstance(result, InputError):
            file_errors[_get_file_set_key(file)].append(str(result))
        else:
            inventory.unread += result.unread
            for image in result.images:
                images_by_field[image.field].append(image)
    return images_by_field


def _get_file_set_key(file: File) -> FileSetKey:
    return posixpath.dirname(file.url), parse_file_name(file.url).stem


def _group_by_grid(
    images: list[Image], file_errors: dict[FileSetKey, list[str]]
) -> list[_ImageGroup]:
    """Group the images whose pixels coincide, and record an invalid WCS in `file_errors`."""
    images_by_grid: dict[Grid, list[Image]] = defaultdict(list)
    for image in images:
        images_by_grid[image.grid].append(image)
    groups: dict[tuple[float, ...], _ImageGroup] = {}
    for grid, members in images_by_grid.items():
        try:
            placement = grid.compute_placement()
        except Exception as error:  # wcslib raises many types
            has_reason = isinstance(error, UnsupportedWcsError)
            reason = str(error) if has_reason else "has a WCS that cannot be used"
            for image in members:
                file_errors[_get_file_set_key(image.file)].append(f"{image.file.url} {reason}")
        else:
            groups.setdefault(placement.key, _ImageGroup(placement, [])).images.extend(members)
    return [_remove_redundant_planes(group) for _, group in sorted(groups.items())]


def _remove_redundant_planes(group: _ImageGroup) -> _ImageGroup:
    """Prefer the stamps that S-Cubes leaves beside its cube, since they have more metadata."""
    stamp_bands = {image.band for image in group.images if image.plane is None}
    images = [
        image for image in group.images if image.plane is None or image.band not in stamp_bands
    ]
    return _ImageGroup(group.placement, images)


def _merge_groups(groups: list[_ImageGroup]) -> list[_ImageGroup]:
    """Merge bands of the same sky on other grids into the group of r, so that they have colours."""
    if not groups or frozenset.intersection(*(group.bands for group in groups)):
        return groups
    groups = sorted(groups, key=lambda group: ("r" not in group.bands, -len(group.images)))
    hosts: dict[int, _ImageGroup] = {}
    for index, (group, neighbours) in enumerate(zip(groups, _find_neighbours(groups), strict=True)):
        bands = group.bands
        nearby_hosts = (hosts[neighbour] for neighbour in sorted(neighbours & hosts.keys()))
        candidates = [other for other in nearby_hosts if not other.bands & bands]
        host = min(candidates, key=lambda other: _compute_merge_cost(other, group), default=None)
        if host and _compute_merge_cost(host, group) < math.inf:
            host.images.extend(group.images)
        else:
            hosts[index] = group
    return sorted(hosts.values(), key=lambda group: group.placement.key)


def _find_neighbours(groups: list[_ImageGroup]) -> list[set[int]]:
    """Return the indices of the groups that each group may overlap."""
    centres = [group.placement.direction for group in groups]
    # If two circles overlap, their centres are within the diameter of the larger one.
    diameters = [2 * group.placement.radius for group in groups]
    matches = KDTree(centres).query_ball_point(centres, diameters)
    neighbours = list(map(set, matches))
    for index, other_indices in enumerate(matches):
        for other_index in other_indices:
            neighbours[other_index].add(index)
    return neighbours


def _compute_merge_cost(host: _ImageGroup, group: _ImageGroup) -> float:
    """Return the relative separation, plus 1 if the stems differ; infinity if incompatible."""
    first, second = host.placement, group.placement
    separation = math.dist(first.direction, second.direction) / (first.radius + second.radius)
    min_scale, max_scale = sorted((first.scale, second.scale))
    if separation > 1 or max_scale > MAX_SCALE_RATIO * min_scale:
        return math.inf
    host_stem, stem = (parse_file_name(each.images[0].file.url).stem for each in (host, group))
    if host_stem == stem:
        return separation
    size_difference = abs(first.radius / second.radius - 1)
    is_match = 2 * separation < MATCH_TOLERANCE and size_difference < MATCH_TOLERANCE
    return 1 + separation if is_match else math.inf


def _describe_duplicate_bands(images: list[Image]) -> Iterator[str]:
    """Yield one error message if `images`, sorted by band, repeat a band."""
    if pairs := [(a, b) for a, b in pairwise(images) if a.band == b.band]:
        first, second = sorted(image.file.url for image in pairs[0])
        suffix = f", as are {len(pairs) - 1} more pairs" if pairs[1:] else ""
        yield f"{first} and {second} are the same band on the same pixels{suffix}: pass only one"
