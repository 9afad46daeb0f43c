"""Thumbnails of each class, from its brightest galaxy to its faintest."""

import numpy as np

from splusdist.reports.blocks import Gallery, Section
from splusdist.reports.sample import ReportSample
from splusdist.reports.thumbnails import (
    THUMBNAILS_PER_GALLERY,
    ThumbnailRenderer,
    format_label,
    select_ranks,
)

_MAX_CLASS_COUNT = 8


def build_galleries_section(sample: ReportSample) -> Section:
    """Build a gallery for each class, and one of the galaxies with the lowest top score.

    A galaxy whose cube cannot be read is omitted, and the section reports the error.
    """
    mags, max_scores = sample["mag_r"], np.full(len(sample.table), np.nan)
    if "all" not in sample.groups:
        max_scores = np.max([sample[f"p_{name}"] for name in sample.classes], 0)
    renderer, galleries = ThumbnailRenderer(sample.run), []
    for title, rows in _select_gallery_rows(sample, max_scores).items():
        scores = sample[f"p_{title}"] if title in sample.classes else max_scores
        thumbnails = [
            renderer.render_source(galaxy, galaxy["id"], format_label(mags[row], scores[row]))
            for row, galaxy in zip(rows, sample.table.take(rows).to_pylist(), strict=True)
        ]
        if thumbnails:
            galleries.append(Gallery(title, list(filter(None, thumbnails))))
    introduction = (
        "Selected by magnitude rank alone, from the brightest to the faintest. North is up and "
        "east left; the last value is the image's width."
    )
    return Section("Galleries", galleries, introduction + renderer.error_note)


def _select_gallery_rows(sample: ReportSample, max_scores: np.ndarray) -> dict[str, np.ndarray]:
    """Return the row indices of each gallery, by its title."""
    gallery_rows = {}
    for name, group_mask in list(sample.groups_with_unclassified.items())[:_MAX_CLASS_COUNT]:
        rows = sample.sort_by_magnitude(group_mask)
        gallery_rows[name] = rows[select_ranks(len(rows))]
    rows = np.flatnonzero(sample.has_pixels & np.isfinite(max_scores))
    if len(rows) > THUMBNAILS_PER_GALLERY:
        gallery_rows["least certain"] = rows[np.argsort(max_scores[rows])[:THUMBNAILS_PER_GALLERY]]
    return gallery_rows
