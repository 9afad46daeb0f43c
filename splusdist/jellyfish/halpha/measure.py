"""The J0660 excess of a batch of galaxies: within r90, and in the tail beyond it."""

import math
from typing import Any

import numpy as np
import pyarrow as pa

from splusdist.core.halpha_flags import HalphaFlag
from splusdist.jellyfish.halpha.continuum import ContinuumModel, fit_continuum_model
from splusdist.jellyfish.halpha.line_images import LineImages, build_line_images
from splusdist.jellyfish.halpha.line_map import encode_line_map
from splusdist.jellyfish.halpha.quality import (
    has_masked_emission,
    has_outlying_source,
    is_tail_masked,
)
from splusdist.jellyfish.halpha.stripping import measure_stripping
from splusdist.stages.bright_stars import BrightStars
from splusdist.stages.conditions import ModelledCube
from splusdist.stores.cubes.cube import Cube

DETECTION_SIGMA = 3.0
_MIN_STRIPPING_SIGMA = 4.0  # on pure noise, the maximum over all wedges is about 2
# Fluxes are in J0660's unit: nanomaggies, if the cube is calibrated.
_FLOAT_COLUMNS = (
    *("narrow", "excess", "excess_err", "tail_narrow", "tail_excess", "tail_excess_err"),
    *("total_narrow", "total_excess", "total_excess_err", "stripping", "tail_pa"),
)
SCHEMA = pa.schema(
    {"id": pa.string(), "halpha_flags": pa.int32(), "map": pa.binary()}
    | dict.fromkeys(_FLOAT_COLUMNS, pa.float64())
)


def measure_halpha(
    cube: ModelledCube, galaxies: pa.Table, galaxy_positions: np.ndarray, with_maps: bool = False
) -> pa.Table:
    """Measure the J0660 excess and the stripping of a batch of galaxies in one cube.

    Parameters
    ----------
    galaxies : Table
        Has `line_images.INPUT_COLUMNS`.
    galaxy_positions : (galaxy, 2) array
        The pixel (x, y) of all the cube's galaxies, not only those of the batch.
    with_maps : bool
        Whether to store a FITS file in the column `map` for each detection.

    Returns
    -------
    Table
        One row of SCHEMA for each galaxy; null where `halpha_flags` says it was not measured.
    """
    continuum_model = fit_continuum_model(cube)
    if continuum_model is None:
        flags = {"halpha_flags": HalphaFlag.NOT_MEASURED}
        return pa.Table.from_pylist([row | flags for row in galaxies.to_pylist()], SCHEMA)
    bright_stars, rows = BrightStars(cube), []
    for galaxy in galaxies.to_pylist():
        images = build_line_images(cube, bright_stars, galaxy, galaxy_positions, continuum_model)
        if isinstance(images, HalphaFlag):
            rows.append({"id": galaxy["id"], "halpha_flags": images})
            continue
        row = {"id": galaxy["id"]} | _measure_galaxy(cube, images, continuum_model)
        is_detected = row["excess"] > DETECTION_SIGMA * row["excess_err"]
        if with_maps and continuum_model.is_three_filter and is_detected:
            row["map"] = encode_line_map(cube, images, galaxy["id"])
        rows.append(row)
    return pa.Table.from_pylist(rows, SCHEMA)


def _measure_galaxy(
    cube: Cube, images: LineImages, continuum_model: ContinuumModel
) -> dict[str, Any]:
    row: dict[str, Any] = {}
    flags = images.flags
    if has_outlying_source(images):
        flags |= HalphaFlag.OUTLYING_SOURCE
    if has_masked_emission(images):
        flags |= HalphaFlag.FILLED
    # The sky and continuum errors of disc and tail are correlated, so the total is measured too.
    masks = {"": images.disc_mask, "tail_": images.tail_mask, "total_": images.galaxy_mask}
    for prefix, mask in masks.items():
        fluxes = _sum_fluxes(images, mask, continuum_model)
        row |= {prefix + name: value for name, value in fluxes.items()}
    row["stripping"], direction = measure_stripping(images)
    if row["stripping"] > _MIN_STRIPPING_SIGMA:
        row["tail_pa"] = _compute_position_angle(cube, images, direction)
        if is_tail_masked(images, direction):
            flags |= HalphaFlag.FILLED
    return row | {"halpha_flags": flags}


def _sum_fluxes(
    images: LineImages, mask: np.ndarray, continuum_model: ContinuumModel
) -> dict[str, float]:
    """Sum over `mask`. The error combines pixel noise, sky level and continuum scale."""
    narrow, continuum = float(images.narrow[mask].sum()), float(images.continuum[mask].sum())
    noise_error = math.sqrt(images.excess_variance[mask].sum())
    sky_error = images.sky_error * mask.sum()
    error = math.hypot(noise_error, sky_error, continuum_model.relative_error * continuum)
    return {"narrow": narrow, "excess": narrow - continuum, "excess_err": error}


def _compute_position_angle(cube: Cube, images: LineImages, direction: complex) -> float:
    """Convert `direction`, as x + iy, to degrees east of north."""
    centre = complex(images.box.x0 + images.ellipse.x, images.box.y0 + images.ellipse.y)
    points = np.array([centre, centre + direction])
    start, end = cube.wcs.pixel_to_world(points.real, points.imag)
    return start.position_angle(end).deg
