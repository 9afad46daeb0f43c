"""The galaxies that a report plots: all of a small run, or a uniform sample of a large one."""

from functools import cached_property
from math import ceil

import numpy as np
import pyarrow.compute as pc

from splusdist.core.bands import BANDS
from splusdist.core.votes import VOTE_PREFIX
from splusdist.query.run import Run
from splusdist.stores.catalogue.schema import get_float_column

MAX_SAMPLE_SIZE = 200_000
EIGHT_BANDS = ("u", "g", "j0515", "r", "j0660", "i", "j0861", "z")  # of Bom et al. 2021, figure 10
_COLUMNS = (
    *("id", "patch", "ra", "dec", "x", "y", "radius", "flags", "morph_class", "seeing_r"),
    *("component_count", "bulge_fraction_r", "mag_total_r", "model_rhalf"),
    *(f"mag_{band}" for band in "ugrz"),
    *(f"c2_{band}" for band in EIGHT_BANDS),
    *(f"{quantity}_{band}" for quantity in ("c1", "entropy") for band in BANDS),
)


class ReportSample:
    """One in `sampling_interval` of the run's galaxies, selected by a hash of their position."""

    def __init__(self, run: Run) -> None:
        self.run = run
        classifier = run.manifest.classifier
        self.classes = classifier.classes if classifier else []
        outputs = classifier.outputs if classifier else []
        self.sampling_interval = ceil(run.manifest.row_count / MAX_SAMPLE_SIZE) or 1
        requested_columns = (*_COLUMNS, *(f"p_{name}" for name in self.classes))
        requested_columns += tuple(name for name in outputs if not name.startswith(VOTE_PREFIX))
        available_columns = set(run.schema.names)
        columns = [name for name in requested_columns if name in available_columns]
        self.table = run.catalogue(columns, f"hash(_healpix_29) % {self.sampling_interval} = 0")

    def __getitem__(self, name: str) -> np.ndarray:
        """Return a numeric column, with NaN for nulls and for a missing column."""
        return get_float_column(self.table, name)

    @cached_property
    def has_pixels(self) -> np.ndarray:
        """The row mask of the galaxies that have a position in a cube."""
        return self.table["patch"].is_valid().to_numpy() & np.isfinite(self["x"])

    def sort_by_magnitude(self, row_mask: np.ndarray) -> np.ndarray:
        """Return the indices in `row_mask` that have pixels: brightest first, then largest."""
        rows = np.flatnonzero(row_mask & self.has_pixels)
        return rows[np.lexsort((-self["radius"][rows], self["mag_r"][rows]))]

    @cached_property
    def groups(self) -> dict[str, np.ndarray]:
        """The row mask of each non-empty class, or one group "all" if no galaxy has a class."""
        masks = {
            name: pc.equal(self.table["morph_class"], name).fill_null(False).to_numpy()
            for name in self.classes
        }
        groups = {name: mask for name, mask in masks.items() if mask.any()}
        return groups or {"all": np.ones(len(self.table), bool)}

    @property
    def groups_with_unclassified(self) -> dict[str, np.ndarray]:
        """`groups`, and a group "unclassified" if any galaxy is in none of them."""
        is_unclassified = ~np.any(list(self.groups.values()), 0)
        return self.groups | ({"unclassified": is_unclassified} if is_unclassified.any() else {})
