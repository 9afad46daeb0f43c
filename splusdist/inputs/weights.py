"""Matching each image with its weight map."""

import posixpath
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from splusdist.core.errors import InputError
from splusdist.inputs.contents import read_shapes
from splusdist.inputs.discovery import File, read_concurrently
from splusdist.inputs.images import Image
from splusdist.inputs.names import parse_file_name


class WeightMap(NamedTuple):
    file: File
    hdu: int


def match_weight_maps(
    weight_files: list[File], images: Iterable[Image], skipped: list[str]
) -> dict[Image, WeightMap | InputError]:
    """Match images with weight maps by file name, and validate the shapes.

    A weight map has its image's name plus a tag such as `weight`. It must be in the same
    directory, unless the name is unique.

    Parameters
    ----------
    weight_files, images
        All the inputs of each type.
    skipped
        A message is appended for each weight map without an image.

    Returns
    -------
    dict
        The weight map or the validation error of each image that has a match.
    """
    files_by_name: dict[tuple, list[File]] = defaultdict(list)
    images_by_name: dict[tuple, list[Image]] = defaultdict(list)
    for file in weight_files:
        files_by_name[_get_stem_and_band(file)].append(file)
    for image in images if weight_files else ():
        if image.plane is None and (name := _get_stem_and_band(image.file)) in files_by_name:
            images_by_name[name].append(image)
    matches: list[tuple[Image, File, bool]] = []
    for name, files in files_by_name.items():
        files_by_directory = {posixpath.dirname(file.url): file for file in files}
        image_counts = Counter(image.file for image in images_by_name[name])
        unique_file = files[0] if len(files) == len(image_counts) == 1 else None
        unused_files = set(files)
        for image in images_by_name[name]:
            if match := files_by_directory.get(posixpath.dirname(image.file.url), unique_file):
                matches.append((image, match, image_counts[image.file] > 1))
                unused_files.discard(match)
        skipped += [f"{file.url} is a weight map without an image" for file in sorted(unused_files)]
    results = read_concurrently(lambda match: _validate_weight_map(*match), matches)
    return {image: result for (image, *_), result in zip(matches, results, strict=True)}


def _get_stem_and_band(file: File) -> tuple[str, str | None]:
    name = parse_file_name(file.url)
    return name.stem, name.band


def _validate_weight_map(image: Image, file: File, is_multi_image: bool) -> WeightMap:
    """Select the HDU of `file`: for a file with several images, the same number as `image`."""
    shapes = read_shapes(file)
    is_same_hdu = is_multi_image or (len(shapes) > 1 and image.hdu > min(read_shapes(image.file)))
    hdu = image.hdu if is_same_hdu else min(shapes)
    if not (shape := shapes.get(hdu)):
        raise InputError(f"{file.url} has no weights for extension {hdu} of {image.file.url}")
    if shape != image.shape:
        raise InputError(
            f"{file.url} has {shape[1]} × {shape[0]} pixels, "
            f"but its image has {image.shape[1]} × {image.shape[0]}"
        )
    return WeightMap(file, hdu)
