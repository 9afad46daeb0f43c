"""The append-only log of votes, in SQLite. An undone vote is marked, not deleted."""

import hashlib
import os
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

import platformdirs

from splusdist.core.errors import InputError, UnsupportedFormatError, check_format_version
from splusdist.storage.directory import Directory
from splusdist.stores.run.paths import VOTES

VOTES_FORMAT = 1
BUSY_TIMEOUT_SECONDS = 60
_APPLICATION_ID = int.from_bytes(b"SPLV")
_TIMESTAMP_SQL = "strftime('%Y-%m-%dT%H:%M:%fZ')"
_CREATE_TABLE_SQL = f"""
CREATE TABLE votes (
    number INTEGER PRIMARY KEY,
    voter TEXT NOT NULL,
    id TEXT NOT NULL,
    ra REAL NOT NULL,
    dec REAL NOT NULL,
    jclass INTEGER CHECK (jclass BETWEEN 0 AND 5),
    merger INTEGER NOT NULL CHECK (merger OR jclass IS NOT NULL),
    run_version TEXT NOT NULL,
    cast_at TEXT NOT NULL DEFAULT ({_TIMESTAMP_SQL}),
    undone_at TEXT
)"""


class Vote(NamedTuple):
    """A row of the table `votes`. The field names are its column names."""

    voter: str
    id: str
    ra: float
    dec: float
    jclass: int | None
    merger: bool
    run_version: str = ""  # of the catalogue whose image was displayed
    number: int = 0  # the sequence number, assigned by SQLite


def get_default_votes_path(output_directory: Directory) -> Path:
    """Return the path of a run's vote database.

    An existing database takes precedence. A new one is in `output_directory` if that is local and
    writable, and otherwise in the user data directory.
    """
    is_local = output_directory.is_local
    if is_local:
        location = os.path.realpath(output_directory.root)
    else:
        location = output_directory.get_url().rstrip("/")
    location_hash = hashlib.sha256(location.encode()).hexdigest()[:12]
    file_name = f"{Path(location).name}-{location_hash}.sqlite"
    user_path = platformdirs.user_data_path("splusdist") / "votes" / file_name
    run_path = Path(location, VOTES)
    if is_local and run_path.exists() and user_path.exists():  # each would miss some votes
        raise InputError(
            f"both {run_path} and {user_path} contain votes on this run: choose one with --votes"
        )
    can_use_run_path = is_local and (run_path.exists() or os.access(location, os.W_OK))
    return run_path if can_use_run_path and not user_path.exists() else user_path


class VoteLog:
    """The vote database. The first vote creates it, so browsing a run writes nothing."""

    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        self._lock = threading.Lock()  # fairer between threads than SQLite's busy handler
        self.read_votes()  # rejects an invalid file at start-up, not at the first vote

    def append_vote(self, vote: Vote) -> int:
        """Store `vote`, sync it to disk and return its sequence number."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self._open_transaction("IMMEDIATE") as connection:
            if not self._has_schema(connection):
                connection.execute(_CREATE_TABLE_SQL)
                connection.execute("CREATE INDEX by_voter ON votes (voter)")
                connection.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
                connection.execute(f"PRAGMA user_version = {VOTES_FORMAT}")
            names, values = Vote._fields[:-1], vote[:-1]  # without `number`
            statement = f"INSERT INTO votes ({', '.join(names)}) VALUES (?,?,?,?,?,?,?)"
            return connection.execute(statement, values).lastrowid or 0

    def undo_vote(self, voter: str, number: int) -> None:
        """Mark vote `number` as undone. Raise InputError unless it is `voter`'s last active one.

        A page that names an earlier vote has missed a later one, which its user means to undo.
        """
        if not any(vote.number == number for vote in self.read_votes(voter)):
            raise InputError(f"{voter} has no active vote with the number {number}")
        statement = (
            f"UPDATE votes SET undone_at = {_TIMESTAMP_SQL} WHERE number = ? AND number = "
            "(SELECT max(number) FROM votes WHERE voter = ? AND undone_at IS NULL)"
        )
        with self._open_transaction("IMMEDIATE") as connection:
            if not connection.execute(statement, [number, voter]).rowcount:
                raise InputError(f"{voter} has a later vote, which the next undo removes")

    def read_votes(self, voter: str | None = None) -> list[Vote]:
        """Return the votes that were not undone, oldest first, of `voter` or of all voters."""
        if not self.path.exists():
            return []
        voter_condition, parameters = ("", []) if voter is None else ("AND voter = ?", [voter])
        statement = (
            f"SELECT {', '.join(Vote._fields)} FROM votes "
            f"WHERE undone_at IS NULL {voter_condition} ORDER BY number"
        )
        with self._open_transaction("DEFERRED") as connection:
            if not self._has_schema(connection):
                return []
            rows = connection.execute(statement, parameters).fetchall()
        return [vote._replace(merger=bool(vote.merger)) for vote in map(Vote._make, rows)]

    @contextmanager
    def _open_transaction(self, mode: str) -> Iterator[sqlite3.Connection]:
        """Use a rollback journal, which unlike a write-ahead log works on NFS."""
        try:
            with (
                self._lock,
                closing(sqlite3.connect(self.path, timeout=BUSY_TIMEOUT_SECONDS)) as connection,
                connection,
            ):
                connection.execute("PRAGMA synchronous = EXTRA")
                connection.execute("PRAGMA fullfsync = ON")
                connection.execute(f"BEGIN {mode}")
                yield connection
        except sqlite3.Error as error:
            raise InputError(
                f"cannot store votes in {self.path} ({error}): choose another file with --votes"
            ) from None

    def _has_schema(self, connection: sqlite3.Connection) -> bool:
        """Return False for an empty database. Raise for another application's, or format's."""
        if not connection.execute("SELECT 1 FROM sqlite_master").fetchone():
            return False
        if connection.execute("PRAGMA application_id").fetchone() != (_APPLICATION_ID,):
            raise InputError(f"{self.path} is a database of something other than votes")
        (version,) = connection.execute("PRAGMA user_version").fetchone()
        check_format_version(str(self.path), version, VOTES_FORMAT)
        if version != VOTES_FORMAT:
            raise UnsupportedFormatError(
                f"{self.path} has the invalid format version {version}; expected {VOTES_FORMAT}"
            )
        return True
