"""Zero points from the table or models of any release, or from the headers. There is no default."""

import math
import posixpath
import re
from collections import defaultdict
from typing import Protocol

import numpy as np

from splusdist.core.bands import parse_band_name
from splusdist.core.error_collection import ErrorCollector
from splusdist.core.errors import InputError, wrap_read_errors
from splusdist.inputs.images import ZERO_POINT_RANGE_MAG, Image
from splusdist.inputs.names import normalise_field_name
from splusdist.inputs.patches import Patch
from splusdist.inputs.zero_point_models import (
    MODEL_SUFFIXES,
    VaryingZeroPoint,
    ZeroPoint,
    find_models,
    read_model_zero_point,
)
from splusdist.storage.filesystems import open_filesystem
from splusdist.tables import UserTable, normalize_column_name, read_table

FIELD_ALIASES = ("field", "tile", "field_name", "tile_name", "idr5_field_name", "name")
BAND_ALIASES = ("band", "filter", "filter_name")
ZERO_POINT_ALIASES = ("zp", "zpt", "magzp", "zero_point", "zeropoint")
MISSING_VALUES = (0, 99, -99)
_JYPE_RELEASE = re.compile(r"(?<![a-z])i?dr[1-4](?!\d)", re.IGNORECASE)  # later ones use MAR


class MissingZeroPointError(InputError):
    """Neither `--zero-points` nor the header calibrates an image."""


class ZeroPointSource(Protocol):
    """A table or a set of models that supplies zero points."""

    @property
    def url(self) -> str: ...

    def find_zero_point(self, image: Image, centre: tuple[float, float]) -> ZeroPoint | None:
        """Return the zero point of `image`, at `centre` (RA, Dec, degrees); None if it has none."""
        ...


class ZeroPointTable:
    """A table with one row per field and one column per band, or one row per field and band."""

    def __init__(self, url: str) -> None:
        self.url = url
        self.table = table = read_table(url, FIELD_ALIASES)
        self.is_long_format = bool(
            table.find_column(BAND_ALIASES) and table.find_column(ZERO_POINT_ALIASES)
        )
        self.values = _read_long_format(table) if self.is_long_format else _read_wide_format(table)
        self.rows_by_field: dict[str, list[int]] = defaultdict(list)
        for row, name in enumerate(table.get_text(FIELD_ALIASES)):
            self.rows_by_field[normalise_field_name(name)].append(row)
        if reduction_column := table.find_column("reduction"):
            self.reductions = table.get_text(reduction_column)
        else:
            implied_reduction = "jype" if _JYPE_RELEASE.search(posixpath.basename(url)) else ""
            self.reductions = [implied_reduction] * len(table)

    def find_zero_point(self, image: Image, centre: tuple[float, float]) -> ZeroPoint | None:
        """Return the zero point of the field and band of `image`; None if the table has none."""
        value = self._find_value(image)
        if value is None and self.is_long_format and not math.isnan(image.zero_point):
            self._reject_unrecognised_filters(image)
        return value

    def _reject_unrecognised_filters(self, image: Image) -> None:
        """Reject a row that may be meant for `image`, which would silently use its header."""
        for row in self.rows_by_field.get(image.field, []):
            if not parse_band_name(name := self.table.get_cell(BAND_ALIASES, row)):
                raise self.table.make_row_error(
                    row,
                    f"the filter {name!r} is not recognised, and {image.field} has no "
                    f"{image.band} zero point in the table: correct the filter, or delete the row",
                )

    def _find_value(self, image: Image) -> float | None:
        values = self.values.get(image.band)
        if values is None:
            return None
        rows = [
            row
            for row in self.rows_by_field.get(image.field, [])
            if not math.isnan(values[row]) and values[row] not in MISSING_VALUES
        ]
        if not rows:
            return None
        compatible_rows = [
            row
            for row in rows
            if {self.reductions[row].lower(), image.reduction} != {"jype", "mar"}
        ]
        if not compatible_rows:
            raise self.table.make_row_error(
                rows[0],
                f"the row of {image.field} is for the {self.reductions[rows[0]]} reduction, but "
                f"its images are from {image.reduction}: use the table of the images' release",
            )
        value = values[compatible_rows[0]]
        for row in compatible_rows:
            prefix = f"the {image.band} zero point of {image.field} is {values[row]:g}"
            if not _is_plausible(values[row]):
                raise self.table.make_row_error(row, f"{prefix}, which is not an AB zero point")
            if values[row] != value:
                raise self.table.make_row_error(row, f"{prefix}, but {value:g} on an earlier row")
        return float(value)


class ZeroPointModels:
    """The iDR6 model files in a directory, or those that match a glob."""

    def __init__(self, url: str) -> None:
        self.url, self.files = url, find_models(url)

    def find_zero_point(self, image: Image, centre: tuple[float, float]) -> ZeroPoint | None:
        """Read the model of the field and band of `image`; return None if there is none."""
        urls = self.files.get((image.field, image.band))
        if not urls:
            return None
        if len(urls) > 1:
            raise InputError(f"{urls[0]} and {urls[1]} calibrate the same image: pass only one")
        zero_point = read_model_zero_point(urls[0], centre)
        median = zero_point.median if isinstance(zero_point, VaryingZeroPoint) else zero_point
        if not _is_plausible(median):
            raise InputError(
                f"{urls[0]} has global_median {median:g}, which is not an AB zero point"
            )
        return zero_point


def read_zero_points(url: str) -> ZeroPointSource:
    """Open `--zero-points`: a table, or a directory, file or glob of iDR6 models."""
    with wrap_read_errors(url):
        fs, path = open_filesystem(url)
        is_models = path.lower().endswith(MODEL_SUFFIXES) or fs.isdir(path)
    return ZeroPointModels(url) if is_models else ZeroPointTable(url)


def resolve_zero_points(patch: Patch, source: ZeroPointSource | None) -> tuple[ZeroPoint, ...]:
    """Return the AB zero point of each image of `patch`.

    The precedence is: the pixels' physical unit, `source`, the header.

    Raises
    ------
    MissingZeroPointError
        If an image has none.
    """
    zero_points: list[ZeroPoint] = []
    with ErrorCollector() as errors:
        for image in patch.images:
            with errors.capture_errors():
                supplied = None
                if source and not image.calibrated:
                    supplied = source.find_zero_point(image, patch.centre)
                zero_points.append(supplied or image.zero_point)
    uncalibrated = [
        image
        for image, zero_point in zip(patch.images, zero_points, strict=True)
        if isinstance(zero_point, float) and math.isnan(zero_point)
    ]
    if uncalibrated:
        noun = "bands" if len(uncalibrated) > 1 else "band"
        bands = " ".join(image.band for image in uncalibrated)
        location = f"in {source.url} or " if source else ""
        advice = "add it there" if source else "pass --zero-points TABLE"
        raise MissingZeroPointError(
            f"no zero point for {noun} {bands} of {patch.field} {location}in the header of "
            f"{uncalibrated[0].file.url}: {advice}, or --uncalibrated for shapes without magnitudes"
        )
    return tuple(zero_points)


def _is_plausible(zero_point: float) -> bool:
    return ZERO_POINT_RANGE_MAG[0] < zero_point < ZERO_POINT_RANGE_MAG[1]


def _read_wide_format(table: UserTable) -> dict[str, np.ndarray]:
    """Return the values by band, from columns such as `ZP_r`, `ZP_F660`, `SPLUS_R` or `r`."""
    columns_by_band: dict[str, list[str]] = defaultdict(list)
    for name in table.columns.column_names:
        filter_name = re.sub(r"^(?:mag)?zpt?_?|_zpt?$", "", normalize_column_name(name))
        if band := parse_band_name(filter_name):
            columns_by_band[band].append(name)
    if not columns_by_band:
        raise InputError(f"{table.url} has no column of zero points, such as ZP_r")
    values = {}
    with ErrorCollector() as errors:
        for band, names in columns_by_band.items():
            with errors.capture_errors():
                if len(names) > 1:
                    raise InputError(
                        f"{table.url} has more than one column for {band}: {', '.join(names)}"
                    )
                values[band] = table.get_numbers(names[0], is_small=True)
    return values


def _read_long_format(table: UserTable) -> dict[str, np.ndarray]:
    """Return the values by band, with NaN in the rows of other bands."""
    bands = np.array([parse_band_name(name) or "" for name in table.get_text(BAND_ALIASES)])
    values = table.get_numbers(ZERO_POINT_ALIASES, is_small=True)
    if not any(bands):
        column = table.find_column(BAND_ALIASES)
        raise InputError(f"{table.url} has no band name, such as rSDSS, in column {column}")
    return {band: np.where(bands == band, values, np.nan) for band in set(bands.tolist()) - {""}}
