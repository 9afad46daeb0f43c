"""The measure stage: masking and measuring a batch of galaxies in all bands of a cube."""

import dataclasses
import math
from typing import Any

import numpy as np
import pyarrow as pa

from splusdist.core.columns import STRUCTURE_COLUMNS
from splusdist.core.flags import Flag
from splusdist.core.quantities import PER_BAND_QUANTITIES
from splusdist.core.rejections import Rejection
from splusdist.kernels.image.apertures import Ellipse
from splusdist.kernels.morphometry.cutout import Cutout, UnmeasurableError
from splusdist.kernels.morphometry.galaxy import GalaxyGeometry
from splusdist.kernels.morphometry.photometry import Apertures
from splusdist.kernels.morphometry.quality import compute_source_flags
from splusdist.kernels.morphometry.sersic import fit_sersic
from splusdist.kernels.segmentation.sky import MIN_SKY_PIXELS, find_sky_mask
from splusdist.kernels.segmentation.subtraction import get_measurement_masks, subtract_neighbours
from splusdist.kernels.segmentation.trails import is_transient
from splusdist.stages import optics
from splusdist.stages.bright_stars import BrightStars
from splusdist.stages.candidate_checks import check_candidate
from splusdist.stages.conditions import ModelledCube
from splusdist.stages.detect import CANDIDATE_SCHEMA, REJECTIONS
from splusdist.stages.measure_bands import BandMeasurer
from splusdist.stages.window import Window, find_window
from splusdist.stores.cubes.cube import Cube

VERSION = 5  # of detection and measurement: increment it when their results change

Row = dict[str, Any]

_FORCED_RADIUS_ARCSEC = 3.0  # the aperture of a target without detectable flux
# Lower bounds on the offsets from a target's position at which a source is flagged or rejected.
_MIN_OFF_CENTRE_PX, _MIN_MISMATCH_PX = 4, 6
_SAME_SOURCE_PX = 4  # between a candidate and the row that it led to
_ROW_TYPES = {
    "row": pa.int64(),
    **dict.fromkeys(("x", "y", "ra", "dec"), pa.float64()),
    "flags": pa.int32(),
    "radius": pa.float32(),
    "sn": pa.float32(),
    "stellarity": pa.float32(),
    "mask": pa.binary(),
    **{column.name: pa.type_for_alias(column.type) for column in STRUCTURE_COLUMNS},
}


def measure_galaxies(cube: ModelledCube, positions: np.ndarray) -> pa.Table:
    """Mask and measure the target at each position, independently of the other positions.

    Parameters
    ----------
    cube
        The cube of a patch.
    positions
        (n, 2) x and y, in pixels of the cube. Each gets a row, even if it is a star or blank sky.

    Returns
    -------
    pa.Table
        The catalogue columns of every band, the serialised `mask`, and in `row` the index into
        `positions`. A value that cannot be measured is null.
    """
    bright_stars = BrightStars(cube)
    rows = [
        {"row": index, "x": x, "y": y, **_measure_target(cube, bright_stars, x, y)}
        for index, (x, y) in enumerate(np.asarray(positions, float).reshape(-1, 2).tolist())
    ]
    return _build_table(cube, rows)


def measure_candidates(
    cube: ModelledCube, candidates: pa.Table, mag_limit: float
) -> tuple[pa.Table, pa.Table]:
    """Measure the rows of `detect_candidates` that are galaxies brighter than `mag_limit` in r.

    Returns
    -------
    galaxies : pa.Table
        As from `measure_galaxies`. Two candidates may lead to the same galaxy.
    rejections : pa.Table
        The other candidates that were detected above the limit, each with its `reason`.
    """
    bright_stars, rows, rejections = BrightStars(cube), [], []
    for index, candidate in enumerate(candidates.to_pylist()):
        position, reason = (candidate["x"], candidate["y"]), candidate["reason"]
        if reason is None:
            x, y = map(round, position)
            window = find_window(cube, bright_stars, x, y, is_candidate=True)
            result = _measure_candidate(cube, bright_stars, window, mag_limit)
            if isinstance(result, Rejection):
                reason = result
            else:
                rows.append({"row": index, **result})
                centre = window.box.x0 + window.x, window.box.y0 + window.y
                reason = Rejection.KNOT if math.dist(position, centre) > _SAME_SOURCE_PX else None
        if reason == Rejection.KNOT and bright_stars.find_contaminating(*position, 0):
            reason = Rejection.STAR_ARTEFACT  # its host is a halo or a spike
        if reason and (candidate["mag"] is None or candidate["mag"] <= mag_limit):
            rejections.append(candidate | {"reason": reason})
    return _build_table(cube, rows), pa.Table.from_pylist(rejections, CANDIDATE_SCHEMA)


def _measure_target(cube: ModelledCube, bright_stars: BrightStars, x: float, y: float) -> Row:
    if not (-0.5 < x < cube.shape[1] - 0.5 and -0.5 < y < cube.shape[0] - 0.5):
        return _build_flagged_row(cube, Flag.NOT_COVERED)
    window = find_window(cube, bright_stars, round(x), round(y), is_candidate=False)
    if not any(_get_diagonal_coverage(window, window.x, window.y)):
        is_exposed = np.isfinite(window.pixels[:, window.isolation.masks.target]).any()
        return _build_flagged_row(cube, Flag.RUINED if is_exposed else Flag.NOT_COVERED)
    requested_centre = Ellipse(x - window.box.x0, y - window.box.y0)
    try:
        galaxy = _measure_geometry(window)
        _check_offset(galaxy, requested_centre)
    except UnmeasurableError as error:
        radius_px, flags = _FORCED_RADIUS_ARCSEC / cube.pixel_scale, error.flag
        if bright_stars.find_contaminating(x, y, radius_px):
            flags |= Flag.BRIGHT_STAR
        measurer = BandMeasurer(
            cube, window, Apertures(requested_centre, radius_px, radius_px), flags
        )
        return {"mask": _serialise_masks(window), **measurer.measure_all_bands()}
    return _Measurement(cube, bright_stars, window, galaxy).build_row()


def _measure_candidate(
    cube: ModelledCube, bright_stars: BrightStars, window: Window, mag_limit: float
) -> Row | Rejection:
    source, target_mask = window.isolation.source, window.isolation.masks.target
    if not any(_get_diagonal_coverage(window, window.x, window.y)):
        return Rejection.EDGE
    if not window.is_galaxy:
        x, y = window.box.x0 + window.x, window.box.y0 + window.y
        if source and source.kind in REJECTIONS:
            return REJECTIONS[source.kind]
        return (
            Rejection.STAR_ARTEFACT if bright_stars.find_near(x, y, 0) else Rejection.UNMEASURABLE
        )
    if is_transient(window.pixels, target_mask, cube.sky_sigma, optics.get_typical_spectrum(cube)):
        return Rejection.TRANSIENT
    try:
        measurement = _Measurement(cube, bright_stars, window, _measure_geometry(window))
    except UnmeasurableError:
        return Rejection.UNMEASURABLE
    centres = measurement.centre[:2], window.isolation.position or (window.x, window.y)
    if not all(all(_get_diagonal_coverage(window, *centre)) for centre in centres):
        return Rejection.EDGE  # its true centre may be outside the exposed area
    if reason := measurement.find_rejection():
        return reason
    if cube.calibrated:
        magnitude = measurement.measurer.measure_reference_magnitude()
        if not magnitude <= mag_limit:
            return Rejection.UNMEASURABLE if math.isnan(magnitude) else Rejection.FAINT
    row = measurement.build_row()
    is_hidden = (Flag.RUINED | Flag.BLENDED) in Flag(row["flags"])
    return Rejection.UNMEASURABLE if is_hidden else row


class _Measurement:
    """What all bands of one galaxy share, from the detection image: centre, apertures and flags."""

    def __init__(
        self, cube: ModelledCube, bright_stars: BrightStars, window: Window, galaxy: GalaxyGeometry
    ) -> None:
        self._cube, self._window, self._galaxy = cube, window, galaxy
        self._fit = fit = fit_sersic(galaxy, window.psf)
        centre = fit.ellipse if fit and not galaxy.flags & Flag.FIT_ON_BOUND else galaxy.centre
        self.centre = centre.translate(galaxy.cutout.x0, galaxy.cutout.y0)  # in the window
        self._x, self._y = self.centre.x + window.box.x0, self.centre.y + window.box.y0
        apertures = Apertures.from_galaxy(galaxy, fit)
        flags = compute_source_flags(galaxy, apertures, window.isolation, window.psf)
        self._stars = bright_stars.find_contaminating(self._x, self._y, apertures.kron_radius)
        flags |= Flag.BRIGHT_STAR if self._stars else Flag(0)
        self.measurer = BandMeasurer(cube, window, apertures, flags)

    def find_rejection(self) -> Rejection | None:
        """Return why the measurement contradicts the deblender's galaxy, if it does."""
        stars = [star.translate(-self._x, -self._y) for star in self._stars]
        return check_candidate(self._window, self._galaxy, self._fit, self.centre, stars)

    def build_row(self) -> Row:
        """Measure all bands."""
        galaxy, cutout, source = self._galaxy, self._galaxy.cutout, self._window.isolation.source
        flux, area = galaxy.growth_curve.measure_flux_and_area(galaxy.ellipse, galaxy.rpetro_ellip)
        return {
            "x": self._x,
            "y": self._y,
            "mask": _serialise_masks(self._window),
            "stellarity": source.stellarity if source else None,
            "radius": galaxy.rpetro_ellip * self._cube.pixel_scale,
            "sn": flux * cutout.scale / math.sqrt(area * cutout.sky.correlation),
            **self.measurer.measure_all_bands(),
        }


def _serialise_masks(window: Window) -> bytes:
    origin = window.box.y0, window.box.x0
    return dataclasses.replace(window.isolation.masks, origin=origin).to_bytes()


def _get_diagonal_coverage(window: Window, x: float, y: float) -> list[bool]:
    """Return, for each diagonal direction, whether any band has data 3 to 5 pixels from (x, y)."""

    def get_slices(coordinate: float) -> list[slice]:
        starts = (round(coordinate) - 5, round(coordinate) + 3)
        return [slice(max(start, 0), max(start + 3, 0)) for start in starts]

    return [
        bool(np.isfinite(window.pixels[:, rows, columns]).any())
        for rows in get_slices(y)
        for columns in get_slices(x)
    ]


def _measure_geometry(window: Window) -> GalaxyGeometry:
    """Measure the detection image, minus the local sky and the neighbours."""
    isolation = window.isolation
    if (detection := isolation.detection) is None:
        raise UnmeasurableError(Flag.NO_SIGNAL)
    is_sky = find_sky_mask(isolation.masks)
    sky_level = detection.image[is_sky].mean() if np.count_nonzero(is_sky) > MIN_SKY_PIXELS else 0
    image = subtract_neighbours(detection.image - sky_level, isolation, window.psf)
    return GalaxyGeometry(Cutout.from_image(image, 1.0, *get_measurement_masks(isolation)))


def _check_offset(galaxy: GalaxyGeometry, requested_centre: Ellipse) -> None:
    """Flag a source that is off `requested_centre`; raise UnmeasurableError if it is far off."""
    centre = galaxy.centre.translate(galaxy.cutout.x0, galaxy.cutout.y0)
    offset = math.hypot(centre.x - requested_centre.x, centre.y - requested_centre.y)
    if offset > max(galaxy.rpetro_ellip, _MIN_MISMATCH_PX):
        raise UnmeasurableError(Flag.NO_SIGNAL | Flag.BLENDED)
    if offset > max(galaxy.rpetro_ellip / 3, _MIN_OFF_CENTRE_PX):
        galaxy.flags |= Flag.OFF_CENTRE


def _build_flagged_row(cube: Cube, flag: Flag) -> Row:
    return dict.fromkeys(["flags", *(f"flags_{band}" for band in cube.bands)], int(flag))


def _build_table(cube: Cube, rows: list[Row]) -> pa.Table:
    types = dict(_ROW_TYPES)
    for band in cube.bands:
        types[f"flags_{band}"] = pa.int32()
        types |= {f"{quantity.name}_{band}": pa.float32() for quantity in PER_BAND_QUANTITIES}
    for row in rows:
        row["ra"], row["dec"] = map(float, cube.wcs.pixel_to_world_values(row["x"], row["y"]))
    columns = pa.array(rows, pa.struct(types), from_pandas=True)  # converts NaN to null
    return pa.Table.from_struct_array(columns)
