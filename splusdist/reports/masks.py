"""Thumbnails of galaxies with the outlines of their masks."""

import numpy as np

from splusdist.core.flags import Flag
from splusdist.reports.blocks import Gallery, Section
from splusdist.reports.sample import ReportSample
from splusdist.reports.thumbnails import ThumbnailRenderer, format_label, select_ranks

_GALLERY_FLAGS = (Flag.BLENDED, Flag.BRIGHT_STAR)  # the flags under which a mask matters most


def build_masks_section(sample: ReportSample) -> Section:
    """Build a gallery for each of `_GALLERY_FLAGS`, and one of the galaxies that have neither."""
    flags, renderer = sample["flags"].astype(int), ThumbnailRenderer(sample.run)
    selections = {f"flagged {flag.name}": flags & flag != 0 for flag in _GALLERY_FLAGS}
    selections["the others"] = ~np.any(list(selections.values()), axis=0)
    galleries = []
    for title, is_selected in selections.items():
        rows = sample.sort_by_magnitude(is_selected & np.isfinite(sample["radius"]))
        thumbnails = [
            renderer.render_source(
                galaxy, galaxy["id"], format_label(galaxy.get("mag_r")), with_masks=True
            )
            for galaxy in sample.table.take(rows[select_ranks(len(rows))]).to_pylist()
        ]
        if thumbnails:
            galleries.append(Gallery(title, list(filter(None, thumbnails))))
    introduction = (
        "Green outlines the galaxy's mask, and pink its neighbours'. The images show the pixels "
        "before any neighbour is subtracted."
    )
    return Section("Masks", galleries, introduction + renderer.error_note)
