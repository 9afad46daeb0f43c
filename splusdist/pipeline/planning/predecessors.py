"""Which published patches each input patch updates or replaces."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from splusdist.core.coordinates import compute_unit_vectors
from splusdist.inputs.discovery import File
from splusdist.inputs.grids import Grid
from splusdist.inputs.patches import Patch
from splusdist.stores.run.manifest import PatchRecord


def match_predecessors(
    patches: Sequence[Patch], published: Mapping[str, PatchRecord]
) -> Iterator[tuple[Patch, tuple[str, ...]]]:
    """Yield each input patch with the names of its predecessors, the principal one first.

    A predecessor has the same name, hence the same field and grid; or it was read from one of the
    same URLs and has its centre in the patch, as after a correction of the WCS; or it was read
    from the very same files, by a release that misread their WCS. A URL that is
    reused for another part of the sky replaces nothing.

    Bands on separate grids that are passed without r do not define the grid, so they are
    yielded under the name and grid of their predecessor.
    """
    unmatched = published.keys() - {patch.name for patch in patches}
    names_by_url = defaultdict(set)  # a file may contain many cut-outs
    for name, record in published.items():
        for file in record.inputs:
            names_by_url[file.url].add(name)

    def is_reread(name: str, patch: Patch) -> bool:
        """Return whether `patch` is the only patch in the unchanged files of a published one."""
        return all(
            File(*file) in patch.files and names_by_url[file.url] == {name}
            for file in published[name].inputs
        )

    for patch in patches:
        candidates = {name for file in patch.files for name in names_by_url[file.url]} & unmatched
        separations = {name: _compute_separation(patch, published[name]) for name in candidates}
        inscribed_radius = patch.radius_deg / math.sqrt(2)
        replaced = sorted(
            (
                name
                for name in candidates
                if separations[name] < inscribed_radius or is_reread(name, patch)
            ),
            key=lambda name: (separations[name], name),
        )
        unmatched -= {*replaced}
        if patch.name in published:
            yield patch, (patch.name, *replaced)
            continue
        if replaced and (record := published[replaced[0]]).grid:
            is_subset = "r" not in patch.bands and record.bands.keys() - {*patch.bands}
            if is_subset and record.field == patch.field:
                grid = Grid(*record.grid)
                placement = grid.compute_placement()
                patch = replace(
                    patch,
                    name=replaced[0],
                    grid=grid,
                    centre=placement.centre,
                    pixel_scale=placement.scale,
                )
        yield patch, tuple(replaced)


def _compute_separation(patch: Patch, record: PatchRecord) -> float:
    """Return the angle between the two centres, in degrees."""
    return math.degrees(
        math.dist(compute_unit_vectors(*patch.centre), compute_unit_vectors(*record.circle[:2]))
    )
