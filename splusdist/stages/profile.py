"""The elliptical surface-brightness profiles of one catalogue row."""

from contextlib import suppress

import numpy as np
import pyarrow as pa

from splusdist.core.flags import Flag
from splusdist.core.quantities import PROFILE
from splusdist.kernels.image.apertures import Ellipse
from splusdist.kernels.morphometry.cutout import Cutout, UnmeasurableError
from splusdist.kernels.morphometry.photometry import Apertures, compute_magnitude
from splusdist.kernels.structure.annuli import Annuli
from splusdist.stages.bright_stars import BrightStars
from splusdist.stages.conditions import ModelledCube
from splusdist.stages.measure_bands import BandMeasurer
from splusdist.stages.model_image import Row, get_component_ellipse, render_structure_model
from splusdist.stages.window import find_window
from splusdist.stores.cubes.cube import Box

PROFILE_SCHEMA = pa.schema(
    pa.field(
        name,
        {"band": pa.string(), "pixel_count": pa.int64()}.get(name, pa.float64()),
        metadata={"unit": unit, "description": description},
    )
    for name, unit, description, _ in PROFILE
)

_EXTENT = 2.5  # Petrosian radii
_MIN_MAGNITUDE_SNR = 2


def measure_profiles(cube: ModelledCube, row: Row) -> pa.Table:
    """Measure every band of a galaxy in the annuli of its best model, or in circles without one.

    The local sky and the neighbours are removed as in the measure stage.

    Parameters
    ----------
    cube
        The cube in which the galaxy was measured.
    row
        A whole catalogue row whose `radius` is not null.

    Returns
    -------
    pa.Table
        `PROFILE_SCHEMA`, with a row for each band and annulus that has a usable pixel.
    """
    ellipse = Ellipse(row["x"], row["y"])
    if component_count := row.get("component_count"):
        ellipse = get_component_ellipse(cube, row, "disc" if component_count == 2 else "multiband")
    window = find_window(
        cube, BrightStars(cube), round(row["x"]), round(row["y"]), is_candidate=False
    )
    radius_px = _EXTENT * row["radius"] / cube.pixel_scale
    apertures = Apertures(ellipse.translate(-window.box.x0, -window.box.y0), radius_px, radius_px)
    measurer = BandMeasurer(cube, window, apertures, Flag(0))
    tables, annuli = [PROFILE_SCHEMA.empty_table()], None
    for index, band in enumerate(cube.bands):
        with suppress(UnmeasurableError):
            cutout, sky_error, _, _ = measurer.build_cutout(index)
            height, width = cutout.image.shape
            y0, x0 = window.box.y0 + cutout.y0, window.box.x0 + cutout.x0
            # All bands have the same cut-out box.
            annuli = annuli or Annuli(ellipse.translate(-x0, -y0), radius_px, (height, width))
            columns = _measure_annuli(cube, annuli, cutout, sky_error)
            images = render_structure_model(cube, row, band, Box(y0, y0 + height, x0, x0 + width))
            for name, image in images._asdict().items() if images else ():
                if image is not None:
                    means = annuli.compute_means(image, cutout.good_mask)
                    columns[f"{name}_intensity"] = means / cube.pixel_scale**2
            tables.append(_build_table(band, columns))
    return pa.concat_tables(tables)


def _measure_annuli(
    cube: ModelledCube, annuli: Annuli, cutout: Cutout, sky_error: float
) -> dict[str, np.ndarray]:
    good_mask, pixel_area = cutout.good_mask, cube.pixel_scale**2
    noise = annuli.compute_errors(cutout.variance, good_mask, cutout.sky.autocorrelation)
    intensities = cutout.scale * annuli.compute_means(cutout.image, good_mask) / pixel_area
    errors = np.hypot(cutout.scale * noise, sky_error) / pixel_area
    magnitudes = np.array(list(map(compute_magnitude, intensities, errors)))
    magnitudes[(intensities < _MIN_MAGNITUDE_SNR * errors) | (not cube.calibrated)] = np.nan
    return {
        "radius": cube.pixel_scale * annuli.compute_means(annuli.radii, good_mask),
        "inner_radius": cube.pixel_scale * annuli.edges[:-1],
        "outer_radius": cube.pixel_scale * annuli.edges[1:],
        "pixel_count": annuli.count_pixels(good_mask).astype(int),
        "intensity": intensities,
        "intensity_err": errors,
        "surface_brightness": magnitudes[:, 0],
        "surface_brightness_err": magnitudes[:, 1],
    }


def _build_table(band: str, columns: dict[str, np.ndarray]) -> pa.Table:
    rows = [
        {"band": band} | {name: values[index] for name, values in columns.items()}
        for index in np.flatnonzero(columns["pixel_count"])
    ]
    structs = pa.array(rows, pa.struct(PROFILE_SCHEMA), from_pandas=True)  # converts NaN to null
    return pa.Table.from_struct_array(structs).cast(PROFILE_SCHEMA)
