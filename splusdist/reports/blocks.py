"""The elements of a report. `page.html` renders them, and escapes everything but `Chart.svg`."""

import math
from collections.abc import Sequence
from typing import NamedTuple


class CheckResult(NamedTuple):
    passed: bool | None  # None if the test is not significant
    text: str


class Chart(NamedTuple):
    title: str
    svg: str
    caption: str
    check_result: CheckResult | None = None


class ShadedCount(NamedTuple):
    """A table cell that is shaded in proportion to `value / total`."""

    value: int
    total: int


class ReportTable(NamedTuple):
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str | ShadedCount]]
    caption: str = ""
    is_wide: bool = False
    text_column_count: int = 1  # the remaining columns are numeric


class Thumbnail(NamedTuple):
    jpeg_base64: str
    id: str
    label: str


class Gallery(NamedTuple):
    title: str
    thumbnails: Sequence[Thumbnail]


class Section(NamedTuple):
    title: str
    blocks: Sequence[Chart | ReportTable | Gallery]
    introduction: str = ""


def format_number(value: float | None, format_spec: str = ".2f") -> str:
    """Format `value`, or return a dash if it is None or NaN."""
    return "–" if value is None or math.isnan(value) else f"{value:{format_spec}}"
