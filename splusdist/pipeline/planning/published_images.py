"""The images of a published patch: as its record describes them, from their files, or its cube."""

import math
from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache

from splusdist.core.bands import BANDS
from splusdist.core.coordinates import compute_unit_vectors
from splusdist.core.errors import InputError
from splusdist.inputs.discovery import File, list_files
from splusdist.inputs.grids import Grid
from splusdist.inputs.images import Image
from splusdist.inputs.patches import Patch, group_images
from splusdist.inputs.weights import WeightMap
from splusdist.inputs.zero_point_models import VaryingZeroPoint
from splusdist.pipeline.planning.calibration import get_recorded_zero_point
from splusdist.stages.cube_source import PublishedImage
from splusdist.storage.directory import Directory
from splusdist.storage.markers import read_valid_marker
from splusdist.stores.cubes.cube import open_cube
from splusdist.stores.run.manifest import (
    HEADER_SOURCE,
    PIXEL_UNIT_SOURCE,
    UNKNOWN_SOURCE,
    PatchRecord,
)

type BandInput = tuple[Image, WeightMap | None]

UNKNOWN_GRID = Grid((0, 0), "")


def restore_patch(name: str, record: PatchRecord) -> Patch:
    """Return a published patch, with a PublishedImage for each band. No file is read."""
    files = [File(*file) for file in record.inputs]
    grid = Grid(*record.grid) if record.grid else UNKNOWN_GRID
    images = tuple(
        PublishedImage(
            file=files[band.image],
            hdu=0,
            field=record.field,
            band=band_name,
            grid=grid,
            reduction=band.reduction,
            zero_point=(
                band.zero_point
                if band.source in (HEADER_SOURCE, PIXEL_UNIT_SOURCE) and band.zero_point is not None
                else math.nan
            ),
            calibrated=band.source == PIXEL_UNIT_SOURCE,
            count_value=math.nan,
            gain=math.nan,
            saturation=math.nan,
            psf_fwhm=math.nan,
            psf_beta=math.nan,
            applied_zero_point=get_recorded_zero_point(band),
        )
        for band_name, band in record.bands.items()
    )
    weights = tuple(
        None if band.weights is None else WeightMap(files[band.weights], 0)
        for band in record.bands.values()
    )
    return Patch(name, images, weights, grid, record.circle[:2], math.nan)


def add_published_bands(patch: Patch, published: Patch) -> Patch:
    """Return `patch` with the bands of `published` that it is missing.

    An unchanged image that is given without its weight map keeps the published one.
    """
    bands = {image.band: (image, weights) for image, weights in list_bands(patch)}
    for image, weights in list_bands(published):
        new_image, new_weights = bands.get(image.band, (None, None))
        omits_weights = (
            weights
            and not new_weights
            and new_image
            and new_image.file.identity == image.file.identity
        )
        if not new_image or omits_weights:
            bands[image.band] = replace(image, field=patch.field), weights
    return replace_bands(patch, bands.values())


def locate_pixels(output_directory: Directory, patch: Patch, record: PatchRecord) -> Patch:
    """Attach a source of pixels to each PublishedImage of `patch`, where one exists.

    Parameters
    ----------
    output_directory : Directory
    patch : Patch
    record : PatchRecord
        The published patch that those images belong to.

    Returns
    -------
    Patch
        An image whose files are unchanged is replaced by the Image in them. The others get the
        published cube, if it is complete and has the grid of `patch`, and otherwise stay as they
        are: `list_unavailable_bands` names those.
    """
    if not any(isinstance(image, PublishedImage) for image in patch.images):
        return patch
    patch = _load_unchanged_files(patch)
    same_grid = (
        record.grid
        and patch.grid.cards
        and patch.grid.compute_placement().key == Grid(*record.grid).compute_placement().key
    )
    if (
        list_unavailable_bands(patch)
        and same_grid
        and read_valid_marker(output_directory, record.cube)
    ):
        patch = _attach_cube(patch, record, output_directory.get_url(record.cube))
    return (
        replace(patch, pixel_scale=patch.grid.compute_placement().scale)
        if patch.grid.cards
        else patch
    )


def list_unavailable_bands(patch: Patch) -> list[str]:
    """Return the bands that can be read neither from a FITS file nor from a cube."""
    return [
        image.band
        for image in patch.images
        if isinstance(image, PublishedImage) and not image.cube_url
    ]


def list_bands(patch: Patch) -> list[BandInput]:
    """Return each image of `patch` with its weight map."""
    return list(zip(patch.images, patch.weights, strict=True))


def replace_bands(patch: Patch, bands: Iterable[BandInput]) -> Patch:
    """Return `patch` with other images and weight maps, in the order of BANDS."""
    ordered = sorted(bands, key=lambda pair: list(BANDS).index(pair[0].band))
    images, weights = zip(*ordered, strict=True)
    return replace(patch, images=images, weights=weights)


def read_unchanged_patches(files: Iterable[File]) -> list[Patch]:
    """Return the patches in those of `files` that still have their recorded size and revision."""
    return _group_files(tuple(sorted({file for file in files if _is_unchanged(file)})))


def _is_unchanged(file: File) -> bool:
    try:
        return file in list_files(file.url, ("",), "image")
    except InputError:
        return False


@lru_cache(maxsize=64)  # one file may contain a thousand cut-outs
def _group_files(files: tuple[File, ...]) -> list[Patch]:
    return group_images(list(files)).patches


def _load_unchanged_files(patch: Patch) -> Patch:
    published = [pair for pair in list_bands(patch) if isinstance(pair[0], PublishedImage)]
    candidates = read_unchanged_patches(replace_bands(patch, published).files)
    centre = compute_unit_vectors(*patch.centre)
    # The nearest comes last, so it takes precedence among the cut-outs of one file.
    nearest_last = sorted(
        candidates, key=lambda other: compute_unit_vectors(*other.centre) @ centre
    )
    if patch.grid == UNKNOWN_GRID:
        patch = next(
            (
                replace(patch, grid=candidate.grid)
                for candidate in candidates
                if candidate.name == patch.name
            ),
            patch,
        )
    loaded = {
        _identify_band(image, weights): (replace(image, field=patch.field), weights)
        for candidate in nearest_last
        for image, weights in list_bands(candidate)
    }
    return replace_bands(
        patch,
        (
            loaded.get(_identify_band(*pair), pair) if pair in published else pair
            for pair in list_bands(patch)
        ),
    )


def _identify_band(image: Image, weights: WeightMap | None) -> tuple[str, File, File | None]:
    return image.band, image.file, weights.file if weights else None


def _attach_cube(patch: Patch, record: PatchRecord, cube_url: str) -> Patch:
    cube = open_cube(cube_url)

    def attach_cube(image: Image) -> Image:
        if not (isinstance(image, PublishedImage) and _can_undo_calibration(image, record)):
            return image
        index = cube.bands.index(image.band)
        seeing = {"psf_fwhm": cube.psf_fwhm[index], "psf_beta": cube.psf_beta[index]}
        return replace(image, cube_url=cube_url, grid=patch.grid, **seeing)

    return replace(patch, images=tuple(map(attach_cube, patch.images)))


def _can_undo_calibration(image: PublishedImage, record: PatchRecord) -> bool:
    if record.bands[image.band].source == UNKNOWN_SOURCE:  # the unit may not have been counts
        return False
    if isinstance(image.applied_zero_point, VaryingZeroPoint):
        try:
            image.applied_zero_point.read_grid()
        except InputError:
            return False
    return True
