"""Images of one galaxy each, outside a run: RGB images and FITS stamps."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from splusdist.core.errors import InputError
from splusdist.inputs.discovery import find_files
from splusdist.inputs.names import FITS_EXTENSIONS, parse_file_name

if TYPE_CHECKING:  # RGB images need neither Astropy, Zarr nor Numba, which take a second to import
    from splusdist.inputs.patches import Patch
    from splusdist.stages.conditions import ModelledCube

RGB_SUFFIXES = (".jpg", ".jpeg", ".png")


@dataclass(frozen=True)
class StandaloneImages:
    """Images by id: the file stem of an RGB image, or the stem common to the bands of a stamp."""

    rgb_images: dict[str, Path]
    stamps: dict[str, "Patch"]
    zero_points: str | None

    @property
    def files(self) -> set[Path]:
        fits_paths = [Path(file.url) for patch in self.stamps.values() for file in patch.files]
        return {path.resolve() for path in (*self.rgb_images.values(), *fits_paths)}

    def select(self, ids: Sequence[str]) -> "StandaloneImages":
        """Return the images with these `ids`, ignoring unknown ones."""
        rgb_images = {id: self.rgb_images[id] for id in ids if id in self.rgb_images}
        stamps = {id: self.stamps[id] for id in ids if id in self.stamps}
        return StandaloneImages(rgb_images, stamps, self.zero_points)


def find_standalone_images(
    inputs: Sequence[str], zero_points: str | None = None
) -> StandaloneImages:
    """Find RGB images and FITS stamps. Raises InputError if two would have the same id.

    Parameters
    ----------
    inputs
        Local files, or directories, which are searched recursively.
    zero_points
        The URL of the stamps' zero points, as for `--zero-points`.
    """
    suffixes = RGB_SUFFIXES + FITS_EXTENSIONS
    rgb_images: dict[str, Path] = {}
    fits_paths = []
    for path in map(Path, inputs):
        if not path.exists():
            raise InputError(f"{path} does not exist")
        files = sorted(path.rglob("[!.]*")) if path.is_dir() else [path]
        files = [file for file in files if file.suffix.lower() in suffixes]
        if not files:
            raise InputError(f"no images found in {path}: no name ends in {', '.join(suffixes)}")
        for file in files:
            if file.suffix.lower() in FITS_EXTENSIONS:
                fits_paths.append(str(file))
            elif not rgb_images.setdefault(file.stem, file).samefile(file):
                raise InputError(f"{rgb_images[file.stem]} and {file} would have the same id")
    stamps = _group_stamps(fits_paths) if fits_paths else {}
    if duplicate_ids := rgb_images.keys() & stamps.keys():
        raise InputError(
            f"{rgb_images[min(duplicate_ids)]} and a FITS stamp would have the same id"
        )
    return StandaloneImages(rgb_images, stamps, zero_points)


def _group_stamps(fits_paths: list[str]) -> dict[str, "Patch"]:
    from splusdist.inputs.patches import group_images

    inventory = group_images(find_files(fits_paths))
    if messages := [message for _, message in inventory.faults] + inventory.skipped:
        raise InputError(messages[0])
    stamps: dict[str, Patch] = {}
    for patch in inventory.patches:
        url = patch.images[0].file.url
        existing = stamps.setdefault(parse_file_name(url).stem, patch)
        if existing is not patch:
            raise InputError(f"{existing.images[0].file.url} and {url} would have the same id")
    return stamps


def get_stamp_centre(patch: "Patch") -> np.ndarray:
    """Return the (x, y) pixel position at which a stamp's galaxy is expected."""
    return (np.array(patch.shape[::-1]) - 1) / 2


def measure_stamps(images: StandaloneImages) -> Iterator[tuple["ModelledCube", pa.Table]]:
    """Ingest each FITS stamp and measure its central galaxy, as `run` would.

    Yields
    ------
    cube : ModelledCube
        Temporary: it is deleted when the iterator advances.
    galaxy : pa.Table
        One row of `measure_galaxies`, with the stamp's `id`.
    """
    if not (stamps := images.stamps):
        return
    from splusdist.inputs.zero_points import read_zero_points, resolve_zero_points
    from splusdist.stages.conditions import model_cube
    from splusdist.stages.ingest import ingest_patch
    from splusdist.stages.measure import measure_galaxies
    from splusdist.stores.cubes.cube import open_cube

    source = read_zero_points(images.zero_points) if images.zero_points else None
    calibrations = [resolve_zero_points(patch, source) for patch in stamps.values()]
    for (stamp_id, patch), zero_points in zip(stamps.items(), calibrations, strict=True):
        with TemporaryDirectory(prefix="splusdist-") as url:
            ingest_patch(url, patch, zero_points)
            cube = model_cube(open_cube(url))
            galaxy = measure_galaxies(cube, get_stamp_centre(patch)[None])
            yield cube, galaxy.append_column("id", pa.array([stamp_id]))
