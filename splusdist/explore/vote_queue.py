"""Resolution of stored votes against the current catalogue, and each voter's queue."""

from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa

from splusdist.core.coordinates import format_position_names
from splusdist.core.errors import InputError
from splusdist.explore.columns import MISSING_ROW, ColumnCache
from splusdist.explore.order import GalaxySelection
from splusdist.explore.search import compute_separations
from splusdist.explore.votes import Vote, VoteLog, get_default_votes_path
from splusdist.query.run import open_run

MATCH_RADIUS_ARCSEC = 1.0
MAX_SHIFT_ARCSEC = 60.0  # an id that has moved farther refers to another galaxy
VOTE_SCHEMA = pa.schema(
    {"id": pa.string(), "voter": pa.string(), "jclass": pa.int8(), "merger": pa.bool_()}
)
VoteTarget = tuple[str, float, float]  # a galaxy's id, RA and Dec when the vote was cast


class VoteResolver:
    """Maps votes to the galaxies of one version of the catalogue."""

    def __init__(self, columns: ColumnCache) -> None:
        self._columns = columns
        # Cached because each queue request resolves all of the voter's votes.
        self._resolved_targets: dict[VoteTarget, tuple[str, int]] = {}

    def resolve_votes(self, votes: list[Vote]) -> dict[Vote, int]:
        """Map each voter's last vote on each galaxy, with its current id, to its row number."""
        targets = [(vote.id, vote.ra, vote.dec) for vote in votes]
        resolved = self._resolved_targets
        if new_targets := list({target for target in targets if target not in resolved}):
            resolved.update(zip(new_targets, self._resolve_targets(new_targets), strict=True))
        last_votes = {
            (vote.voter, *resolved[target]): vote
            for vote, target in zip(votes, targets, strict=True)
        }
        return {vote._replace(id=id): row for (_, id, row), vote in last_votes.items()}

    def build_queue(
        self, votes: list[Vote], selection: GalaxySelection, length: int, id: str
    ) -> dict:
        """Build the JSON of one voter's queue from that voter's `votes`.

        Returns
        -------
        dict
            `pending`: the first `length` ids of `selection` without a vote; `done` and `total`: the
            voted and all galaxies in `selection`; `id`: the argument, or the id that superseded
            it; `last`: the latest vote; `current`: the vote on `id`. The last two may be None.
        """
        rows_by_vote = self.resolve_votes(votes)
        voted_rows = np.array([row for row in rows_by_vote.values() if row != MISSING_ROW], int)
        voted_count = int(selection.mask[voted_rows].sum())
        rows = selection.get_first_rows(voted_count + length)
        pending_rows = rows[~np.isin(rows, voted_rows)][:length]
        last_vote = max(rows_by_vote, key=lambda vote: vote.number, default=None)
        (id,) = self._columns.run.resolve([id])
        return {
            "pending": self._columns.get_ids(pending_rows),
            "done": voted_count,
            "total": selection.total,
            "id": id,
            "last": last_vote and last_vote._asdict(),
            "current": next((vote._asdict() for vote in rows_by_vote if vote.id == id), None),
        }

    def build_table(self, votes: list[Vote]) -> pa.Table:
        """Return the resolved votes in the input format of `splusdist jellyfish jclass`."""
        records = [vote._asdict() for vote in self.resolve_votes(votes)]
        table = pa.Table.from_pylist(records, VOTE_SCHEMA)
        return table.sort_by([("id", "ascending"), ("voter", "ascending")])

    def _resolve_targets(self, targets: list[VoteTarget]) -> list[tuple[str, int]]:
        """Return the current id and row number of each target.

        A superseded id resolves through its alias. If a remeasurement renamed the galaxy, or a new
        target table reassigned its id, it is matched by position. An id stays valid if its galaxy
        moved by at most `MAX_SHIFT_ARCSEC` and no other galaxy is at the old position.
        """
        columns = self._columns
        old_ids = [id for id, _, _ in targets]
        ra, dec = np.transpose([position for _, *position in targets])
        rows = columns.run.find_row_numbers(old_ids).copy()
        id_exists = rows != MISSING_ROW
        shifts_arcsec = np.full(len(targets), np.inf)
        shifts_arcsec[id_exists] = compute_separations(
            columns, rows[id_exists], ra[id_exists], dec[id_exists]
        )
        for index in np.flatnonzero(shifts_arcsec > MATCH_RADIUS_ARCSEC):
            matched_row = self._find_unique_row(ra[index], dec[index])
            if matched_row != MISSING_ROW or shifts_arcsec[index] > MAX_SHIFT_ARCSEC:
                rows[index] = matched_row

        current_ids = columns.get_ids(pa.array(rows, mask=rows == MISSING_ROW))
        # An unmatched target keeps its id, with its position appended if the id was reassigned.
        fallback_ids = [
            f"{old_id}_{position_name}" if is_reassigned else old_id
            for old_id, is_reassigned, position_name in zip(
                old_ids, id_exists, format_position_names(ra, dec), strict=True
            )
        ]
        return [
            (current_id or fallback_id, row)
            for current_id, fallback_id, row in zip(
                current_ids, fallback_ids, rows.tolist(), strict=True
            )
        ]

    def _find_unique_row(self, ra: float, dec: float) -> int:
        """Return the only row within `MATCH_RADIUS_ARCSEC` of a position, or `MISSING_ROW`."""
        sorted_rows, declinations = self._declination_index
        radius_deg = MATCH_RADIUS_ARCSEC / 3600
        start, stop = declinations.searchsorted([dec - radius_deg, dec + radius_deg])
        candidates = sorted_rows[start:stop]
        separations = compute_separations(self._columns, candidates, ra, dec)
        matches = candidates[separations <= MATCH_RADIUS_ARCSEC]
        return matches[0] if len(matches) == 1 else MISSING_ROW

    @cached_property
    def _declination_index(self) -> tuple[np.ndarray, np.ndarray]:
        """Rows sorted by Dec, and their Dec. A full scan for each vote could take minutes."""
        declinations = self._columns.get_numbers("dec")
        rows = np.argsort(declinations)
        return rows, declinations[rows]


def read_vote_table(url: str, votes_path: Path | None) -> pa.Table:
    """Return all voters' votes on the run at `url`, with the ids of its latest version."""
    run = open_run(url)
    vote_log = VoteLog(votes_path or get_default_votes_path(run.published.output_directory))
    if not (votes := vote_log.read_votes()):
        raise InputError(f"there are no votes in {vote_log.path}")
    return VoteResolver(ColumnCache(run)).build_table(votes)


def build_label_table(votes: pa.Table) -> pa.Table:
    """Return labels for `train classifier`: JClass > 0 is a jellyfish. Mergers are omitted."""
    from splusdist.jellyfish import jclass

    rows = [row for row in jclass(votes).table.to_pylist() if not row["merger"]]
    labels = ["jellyfish" if row["jclass"] > 0 else "non_jellyfish" for row in rows]
    ids = [row["id"] for row in rows]
    return pa.table({"id": pa.array(ids, "string"), "label": pa.array(labels, "string")})
