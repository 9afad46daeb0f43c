"""Sources of training galaxies: a run, FITS stamps or RGB images."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from splusdist.core.errors import InputError
from splusdist.models.config import Preprocessing
from splusdist.models.framing import frame_galaxy
from splusdist.models.rgb_images import estimate_pixel_scale, read_rgb_image
from splusdist.models.stamps import extract_rgb_stamp
from splusdist.query.run import Run, open_run
from splusdist.stages.conditions import ModelledCube
from splusdist.stages.infer import get_source_properties
from splusdist.stages.model_stamps import (
    StampExtractor,
    compute_dereddening_gains,
    select_model_rows,
    view_stamp_column,
)
from splusdist.stages.standalone_images import (
    StandaloneImages,
    find_standalone_images,
    get_stamp_centre,
    measure_stamps,
)
from splusdist.stores.catalogue.schema import get_float_column
from splusdist.stores.run.stamps import STAMP_COLUMN, has_stamps, read_stamps
from splusdist.training.examples import TrainingExample
from splusdist.training.labels import GalaxyIdentifiers


class TrainingSource(NamedTuple):
    galaxies: GalaxyIdentifiers
    load_examples: Callable[[list[str], Preprocessing], Iterator[TrainingExample]]  # by ids


def open_run_source(run_url: str, where: str | None) -> TrainingSource:
    """Open the galaxies of a run that satisfy the SQL condition `where`."""
    run = open_run(run_url)
    table = run.catalogue(["id", "ra", "dec"], where)
    if not len(table):
        raise InputError(f"{run_url} has no galaxies" + (f" where {where}" if where else ""))

    positions = table["ra"].to_numpy(), table["dec"].to_numpy()
    galaxies = GalaxyIdentifiers(table["id"].to_pylist(), positions, run.resolve)
    return TrainingSource(galaxies, partial(_iter_run_examples, run))


def open_image_source(inputs: Sequence[str], zero_points_url: str | None) -> TrainingSource:
    """Open the FITS stamps or the RGB images under `inputs`, with one galaxy each."""
    images = find_standalone_images(inputs, zero_points_url)
    rgb_paths, stamps = images.rgb_images, images.stamps
    if rgb_paths and stamps:
        raise InputError("--images contains both RGB images and FITS stamps: train on one type")

    def load_examples(ids: list[str], preprocessing: Preprocessing) -> Iterator[TrainingExample]:
        if stamps:
            return _iter_fits_examples(images.select(ids), preprocessing)
        return (_build_rgb_example(id, read_rgb_image(rgb_paths[id]), preprocessing) for id in ids)

    if not stamps:
        return TrainingSource(GalaxyIdentifiers(list(rgb_paths)), load_examples)
    ra, dec = np.transpose(
        [patch.wcs.pixel_to_world_values(*get_stamp_centre(patch)) for patch in stamps.values()]
    )
    return TrainingSource(GalaxyIdentifiers(list(stamps), (ra, dec)), load_examples)


def _build_rgb_example(id: str, image: np.ndarray, preprocessing: Preprocessing) -> TrainingExample:
    if not preprocessing.is_framed:
        return TrainingExample(id, extract_rgb_stamp(image, preprocessing))
    if not (framed := frame_galaxy(image, preprocessing.stamp_size)):
        return TrainingExample(id, None)
    zoom = preprocessing.stamp_size / (framed.relative_width * image.shape[-1])
    return TrainingExample(id, framed.stamp, scale_arcsec=estimate_pixel_scale(image) / zoom)


def _iter_run_examples(
    run: Run, ids: list[str], preprocessing: Preprocessing
) -> Iterator[TrainingExample]:
    """Use the stamps that the run stored if they are the model's input, and else its cubes."""
    output_directory = run.published.output_directory
    for patch, galaxies in run.iterate_by_patch(ids):
        galaxies_path = run.manifest.patches[patch].galaxies
        stamps: Iterable[np.ndarray | None]
        if preprocessing.takes_stored_stamps and has_stamps(output_directory, galaxies_path):
            table = read_stamps(output_directory, galaxies_path)
            table = table.take(pc.index_in(galaxies["id"], table["id"]))
            has_stamp, stored_stamps = view_stamp_column(table[STAMP_COLUMN])
            remaining_stamps = iter(stored_stamps)
            stamps = (next(remaining_stamps) if is_stored else None for is_stored in has_stamp)
        else:
            stamps = _extract_stamps(run.open_modelled_cube(patch), galaxies, preprocessing)
        ebv = get_float_column(run.rows(galaxies["id"].to_pylist(), ["ebv"]), "ebv")
        yield from _build_examples(galaxies, stamps, ebv, preprocessing)


def _iter_fits_examples(
    images: StandaloneImages, preprocessing: Preprocessing
) -> Iterator[TrainingExample]:
    for cube, galaxies in measure_stamps(images):
        stamps = _extract_stamps(cube, galaxies, preprocessing)
        yield from _build_examples(galaxies, stamps, np.zeros(len(galaxies)), preprocessing)


def _extract_stamps(
    cube: ModelledCube, galaxies: pa.Table, preprocessing: Preprocessing
) -> Iterator[np.ndarray | None]:
    rows = select_model_rows(galaxies, preprocessing)
    return map(StampExtractor(cube, preprocessing).extract_stamp, rows)


def _build_examples(
    galaxies: pa.Table,
    stamps: Iterable[np.ndarray | None],
    ebv: np.ndarray,
    preprocessing: Preprocessing,
) -> Iterator[TrainingExample]:
    magnitudes, relative_sizes, _ = np.atleast_1d(*get_source_properties(galaxies, preprocessing))
    gains = compute_dereddening_gains(ebv, preprocessing)
    for row, (id, stamp) in enumerate(zip(galaxies["id"].to_pylist(), stamps, strict=True)):
        corrected = None if stamp is None else stamp * gains[row]
        yield TrainingExample(id, corrected, magnitudes[row], relative_sizes[row])
