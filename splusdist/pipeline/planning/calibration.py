"""The zero point of each band of a patch, with its source."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from splusdist.inputs.images import Image
from splusdist.inputs.patches import Patch
from splusdist.inputs.zero_point_models import VaryingZeroPoint, ZeroPoint
from splusdist.inputs.zero_points import MissingZeroPointError, ZeroPointSource, resolve_zero_points
from splusdist.stores.run.manifest import HEADER_SOURCE, PIXEL_UNIT_SOURCE, BandRecord, PatchRecord


class BandCalibration(NamedTuple):
    zero_point: ZeroPoint
    source: str  # as in BandRecord
    is_from_run_table: bool = False  # this run's `--zero-points` supplied it


type Calibration = dict[str, BandCalibration]  # by band; empty if the patch is uncalibrated


def get_zero_points(calibration: Calibration) -> tuple[ZeroPoint, ...] | None:
    """Return the zero points in band order, or None for an uncalibrated patch."""
    return tuple(band.zero_point for band in calibration.values()) or None


def get_recorded_calibration(record: PatchRecord) -> Calibration:
    """Return the calibration with which a patch was published."""
    return {
        name: BandCalibration(zero_point, band.source)
        for name, band in record.bands.items()
        if (zero_point := get_recorded_zero_point(band)) is not None and band.source
    }


def get_recorded_zero_point(band: BandRecord) -> ZeroPoint | None:
    """Return the zero point with which a band was published; None if it has none."""
    if band.zero_point is not None and band.offset_grid:
        return VaryingZeroPoint(band.zero_point, *band.offset_grid)
    return band.zero_point


def is_same_zero_point(first: ZeroPoint | None, second: ZeroPoint | None) -> bool:
    """Return whether two zero points yield the same pixels, whichever files they come from."""
    if isinstance(first, VaryingZeroPoint) and isinstance(second, VaryingZeroPoint):
        return (first.median, first.key) == (second.median, second.key)
    return first == second


def is_from_table(source: str | None) -> bool:
    """Return whether a zero point came from `--zero-points` and not from its image."""
    return source not in (None, HEADER_SOURCE, PIXEL_UNIT_SOURCE)


def calibrate_patch(
    patch: Patch,
    table: ZeroPointSource | None,
    published: Mapping[str, BandRecord],
    allow_uncalibrated: bool,
) -> Calibration:
    """Find a zero point for each band of a patch.

    The precedence is: the pixels' unit, `table`, the published value, the header. Without a
    table the header precedes the published value, so that `--zero-points none` takes effect.

    Parameters
    ----------
    patch : Patch
    table : ZeroPointSource or None
        The run's `--zero-points`.
    published : Mapping[str, BandRecord]
        The bands of the patch in the current version; empty for a new patch.
    allow_uncalibrated : bool
        Return an empty calibration if a band has no zero point, instead of raising
        MissingZeroPointError.

    Returns
    -------
    Calibration
    """
    lookup = _LayeredLookup(table, published)
    try:
        zero_points = resolve_zero_points(patch, lookup if table or published else None)
    except MissingZeroPointError:
        if allow_uncalibrated:
            return {}
        raise
    return {
        image.band: lookup.results.get(image.band)
        or BandCalibration(zero_point, PIXEL_UNIT_SOURCE if image.calibrated else HEADER_SOURCE)
        for image, zero_point in zip(patch.images, zero_points, strict=True)
    }


@dataclass
class _LayeredLookup:
    """Looks in a table, then in the published zero points, and records the source of each value."""

    table: ZeroPointSource | None
    published: Mapping[str, BandRecord]
    results: Calibration = field(default_factory=dict)

    @property
    def url(self) -> str:
        return self.table.url if self.table else "the published version"

    def find_zero_point(self, image: Image, centre: tuple[float, float]) -> ZeroPoint | None:
        if self.table and (zero_point := self.table.find_zero_point(image, centre)):
            self.results[image.band] = BandCalibration(zero_point, self.table.url, True)
            return zero_point
        band = self.published.get(image.band)
        zero_point = get_recorded_zero_point(band) if band else None
        if not (band and band.source and is_from_table(band.source) and zero_point):
            return None
        same_reduction = band.reduction in ("", image.reduction)
        if not same_reduction or not (self.table or math.isnan(image.zero_point)):
            return None
        self.results[image.band] = BandCalibration(zero_point, band.source)
        return zero_point
