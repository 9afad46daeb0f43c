"""A user's list of positions to measure."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from astropy.wcs import WCS
from scipy.spatial import KDTree

from splusdist.core.coordinates import compute_unit_vectors, format_position_names
from splusdist.core.error_collection import ErrorCollector
from splusdist.core.errors import InputError
from splusdist.core.hashing import compute_digest
from splusdist.tables import BLANK_VALUES, UserTable, normalize_column_name, read_table
from splusdist.tables.conditions import find_matching_rows, may_reference_column
from splusdist.tables.positions import DEC_ALIASES, RA_ALIASES, read_positions

ID_ALIASES = ("id", "id_", "id_dual", "objid", "object_id", "source_id", "name", "galaxy")
EBV_ALIASES = ("ebv", "e_b_v", "e_bv", "eb_v", "ebv_sch", "ebv_sfd", "sfd_ebv", "ebv_sandf")
_USED_COLUMNS = {*RA_ALIASES, *DEC_ALIASES, *ID_ALIASES, *EBV_ALIASES, "tile_id", "number"}
_MAX_BLANK_ID_LENGTH = 4
_CONE_MARGIN = 1.1


@dataclass(frozen=True, eq=False)
class Targets:
    """Unique ids and their positions in degrees."""

    ids: list[str]
    ra: np.ndarray
    dec: np.ndarray
    renamed_ids: tuple[str, ...] = ()  # generated for rows whose id was a duplicate
    ebv: np.ndarray | None = None  # E(B-V), NaN where blank; None if the table has no such column

    @property
    def key(self) -> str:
        """A digest of every value that a catalogue row takes from the table."""
        columns = [column for column in (self.ra, self.dec, self.ebv) if column is not None]
        return compute_digest(self.ids, np.stack(columns).tobytes().hex())

    def take(self, rows: np.ndarray) -> "Targets":
        """Return the targets at the indices `rows`, like `numpy.take`."""
        ebv = None if self.ebv is None else self.ebv[rows]
        return Targets([self.ids[row] for row in rows], self.ra[rows], self.dec[rows], ebv=ebv)

    def select_within(self, wcs: WCS, shape: tuple[int, int]) -> "Targets":
        """Return the targets on a grid of `shape` (height, width) pixels, sorted by id."""
        height, width = shape
        corners = compute_unit_vectors(
            *wcs.all_pix2world([-1, width, -1, width], [-1, -1, height, height], 0)
        )
        centre = corners.mean(axis=0)
        # Select a cone first: a projection also maps the opposite hemisphere onto its plane.
        radius = _CONE_MARGIN * np.linalg.norm(corners - centre, axis=1).max()
        cone_rows = np.array(self.tree.query_ball_point(centre, radius), dtype=int)
        x, y = self.take(cone_rows).to_pixel_positions(wcs).T
        is_inside = abs(x + 0.5 - width / 2) <= width / 2
        is_inside &= abs(y + 0.5 - height / 2) <= height / 2
        rows = sorted(cone_rows[is_inside], key=self.ids.__getitem__)
        return self.take(np.array(rows, dtype=int))

    def to_pixel_positions(self, wcs: WCS) -> np.ndarray:
        """Return (n, 2) zero-based x and y."""
        return wcs.all_world2pix(np.column_stack([self.ra, self.dec]), 0).reshape(-1, 2)

    @cached_property
    def tree(self) -> KDTree:
        return KDTree(compute_unit_vectors(self.ra, self.dec), balanced_tree=False)


def read_targets(url: str, where: str | None = None) -> Targets:
    """Read a table of targets.

    Parameters
    ----------
    url
        A table with RA and Dec, and optionally ids and E(B-V).
    where
        An SQL condition that selects rows.

    Returns
    -------
    Targets
        A row without an id is named by its position, and a duplicate id gets a numeric suffix.
    """

    def is_needed(name: str) -> bool:
        is_used = normalize_column_name(name) in _USED_COLUMNS
        return is_used or may_reference_column(where or "", name)

    table = read_table(url, RA_ALIASES, DEC_ALIASES, is_needed=is_needed)
    if not len(table):
        raise InputError(f"{url} has no rows")
    if where:
        rows = find_matching_rows(
            table, where, text_columns=ID_ALIASES, small_columns=RA_ALIASES + DEC_ALIASES
        )
        table = table.take_rows(rows)
        if not len(table):
            raise InputError(f"no row of {url} satisfies {where!r}")
    with ErrorCollector() as errors:
        with errors.capture_errors():
            ra, dec = read_positions(table)
        with errors.capture_errors():
            user_ids = _read_ids(table)
        with errors.capture_errors():
            ebv = _read_reddening(table)
    names = user_ids
    if not all(user_ids):
        pairs = zip(user_ids, format_position_names(ra, dec), strict=True)
        names = [user_id or position_name for user_id, position_name in pairs]
    if (ids := _deduplicate_ids(names)) is names:
        return Targets(ids, ra, dec, (), ebv)
    renamed_ids = tuple(new for old, new in zip(user_ids, ids, strict=True) if old and old != new)
    return Targets(ids, ra, dec, renamed_ids, ebv)


def _read_ids(table: UserTable) -> list[str]:
    """Return each row's id; "" where it has none."""
    if table.find_column(ID_ALIASES):
        return [
            "" if len(name) <= _MAX_BLANK_ID_LENGTH and name.lower() in BLANK_VALUES else name
            for name in table.get_ids(ID_ALIASES, unique=False)
        ]
    if table.find_column("tile_id") and table.find_column("number"):  # J-PLUS
        pairs = zip(table.get_text("tile_id"), table.get_text("number"), strict=True)
        return list(map("-".join, pairs))
    return [""] * len(table)


def _read_reddening(table: UserTable) -> np.ndarray | None:
    if not table.find_column(EBV_ALIASES):
        return None
    values = table.get_numbers(EBV_ALIASES, is_small=True)
    return np.where((values >= 0) & (values < 99), values, np.nan)  # ±99 and -1 mean missing


def _deduplicate_ids(names: list[str]) -> list[str]:
    """Rename the duplicates of `name` to `name-2`, `name-3`, …; return `names` itself if unique."""
    used_ids, counts, ids = set(names), Counter[str](), []
    if len(used_ids) == len(names):
        return names
    for name in names:
        counts[name] += 1
        while counts[name] > 1 and f"{name}-{counts[name]}" in used_ids:
            counts[name] += 1
        ids.append(name if counts[name] == 1 else f"{name}-{counts[name]}")
        used_ids.add(ids[-1])
    return ids
