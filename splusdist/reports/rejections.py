"""The counts and thumbnails of the detections that got no row, by reason."""

import pyarrow as pa
import pyarrow.compute as pc

from splusdist.core.errors import SplusdistError
from splusdist.core.rejections import Rejection
from splusdist.query.rejections import read_patch_rejections
from splusdist.query.run import Run
from splusdist.reports.blocks import Gallery, ReportTable, Section, ShadedCount
from splusdist.reports.thumbnails import ThumbnailRenderer, format_label, select_ranks

TITLE = "Rejections"
FRAME_RADIUS_ARCSEC = 10.0  # a rejection has no radius; this one shows its surroundings too
MAX_PATCH_COUNT = 20  # a field has thousands of stars, and every run writes a report


def build_rejections_section(run: Run) -> Section:
    """Build a table of counts and a gallery for each reason. A run on targets has no blocks."""
    records = run.manifest.patches
    detected = sorted(name for name, record in records.items() if record.mag_limit is not None)
    if not detected:
        return Section(TITLE, [])
    stored = [name for name in detected if records[name].rejections]
    patches = stored[:: -(-len(stored) // MAX_PATCH_COUNT) or 1]
    introduction = (
        "Detections brighter than the limit that got no row; “splusdist rejected” lists them."
    )
    if outdated_count := len(detected) - len(stored):
        introduction += f" {outdated_count:,} patches are from splusdist 0.1.0, which stored none."
    if len(patches) < len(stored):
        introduction += f" This section shows {len(patches)} of {len(stored):,} patches."
    try:
        tables = [read_patch_rejections(run, patch) for patch in patches]
    except SplusdistError as error:
        tables, introduction = [], f"{introduction} They could not be read: {error}"
    if not tables:  # a section without blocks is omitted, with its introduction
        return Section(TITLE, [Gallery("", [])], introduction)

    rejections, renderer = pa.concat_tables(tables).sort_by("mag_r"), ThumbnailRenderer(run)
    count_rows, galleries = [], []
    for reason in Rejection:
        rows = rejections.filter(pc.field("reason") == reason.value)
        count_rows.append((reason.value, reason.meaning, ShadedCount(len(rows), len(rejections))))
        thumbnails = [
            renderer.render_source(
                row | {"radius": FRAME_RADIUS_ARCSEC},
                f"{row['ra']:.5f} {row['dec']:+.5f}",
                format_label(row["mag_r"]),
                with_marker=True,
            )
            for row in rows.take(select_ranks(len(rows))).to_pylist()
        ]
        title = f"{reason.value.replace('_', ' ')} ({len(rows):,})"
        galleries.append(Gallery(title, list(filter(None, thumbnails))))
    header = ("Reason", "Meaning", "Detections")
    counts = ReportTable("", header, count_rows, is_wide=True, text_column_count=2)
    return Section(TITLE, [counts, *galleries], introduction + renderer.error_note)
