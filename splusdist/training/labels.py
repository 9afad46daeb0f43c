"""Read tables of labels, and join them to galaxies by id or by position."""

import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from splusdist.core.coordinates import compute_unit_vectors
from splusdist.core.errors import InputError
from splusdist.tables import BLANK_VALUES, UserTable, read_table
from splusdist.tables.positions import DEC_ALIASES, RA_ALIASES, read_positions
from splusdist.training.numeric_labels import NumericLabels, find_vote_columns

LABEL_COLUMNS = ("label", "class", "morph_class")
# The flag columns of Lintott et al. 2011, Table 2, and their classes.
GALAXY_ZOO_1_CLASSES = {"spiral": "spiral", "elliptical": "early"}
MATCH_RADIUS_ARCSEC = 2.0
UNLABELLED = -1


class Label(NamedTuple):
    """A galaxy's label. Checkpoint keys hash its `repr`, so its names must not change."""

    name: str  # "" if the table lists the galaxy without a class
    subclass: str = ""  # a finer class, or the group that an evaluation holds out


class GalaxyIdentifiers(NamedTuple):
    """The ids and positions of the galaxies that labels are joined to."""

    ids: list[str]
    positions: tuple[np.ndarray, np.ndarray] | None = None  # RA and Dec in degrees
    resolve_ids: Callable[[list[str]], list[str]] = list  # maps superseded ids to current ones


@dataclass(frozen=True)
class TrainingLabels:
    """All the labels of a classifier's training."""

    classes: dict[str, Label]  # by id
    numeric: NumericLabels = field(default_factory=NumericLabels)
    table_sizes: dict[str, int] = field(default_factory=dict)  # of each id's smallest table

    @property
    def ids(self) -> set[str]:
        """The galaxies that have a class, a vote or a number."""
        return {id for id, label in self.classes.items() if label.name} | self.numeric.ids

    def serialise(self) -> str:
        """Return a text that changes with any label, for the key of a checkpoint."""
        parts = sorted(self.classes.items()), self.numeric.columns and vars(self.numeric)
        return "".join(repr(part) for part in parts if part)


def read_training_labels(
    urls: Sequence[str],
    galaxies: GalaxyIdentifiers,
    subclass_column: str | None = None,
    value_columns: Sequence[str] = (),
    consensus: Mapping[str, str] | None = None,
) -> TrainingLabels:
    """Read the classes, vote fractions and `value_columns` of `galaxies` from tables.

    `consensus` is that of `NumericLabels`. Raises InputError if two rows of one galaxy conflict, if
    a table has no label column, or if no galaxy has a label.
    """
    header_names = (*LABEL_COLUMNS, *GALAXY_ZOO_1_CLASSES, *value_columns, "id", *RA_ALIASES)
    tables = [read_table(url, header_names) for url in urls]
    for column in filter(None, [subclass_column, *value_columns]):
        if not any(table.find_column(column) for table in tables):
            raise InputError(f"No table of labels has a column {column!r}.")
    labels = TrainingLabels({}, NumericLabels(consensus=dict(consensus or {})))
    spellings: dict[str, str] = {}
    for table in tables:
        has_numbers = find_vote_columns(table) or any(map(table.find_column, value_columns))
        has_classes = table.find_column(LABEL_COLUMNS) or all(
            map(table.find_column, GALAXY_ZOO_1_CLASSES)
        )
        if not (has_classes or has_numbers):
            table.require_columns(LABEL_COLUMNS)
        matches = _join_galaxies(table, galaxies)
        if has_classes:
            _add_classes(labels.classes, table, matches, subclass_column, spellings)
        labels.numeric.add_table(table, matches, value_columns)
        for _, id in matches:
            labels.table_sizes[id] = min(labels.table_sizes.get(id, len(matches)), len(matches))
    if not labels.ids:
        raise InputError(f"{', '.join(urls)} assigns a class to none of the galaxies.")
    return labels


def read_labels(
    urls: Sequence[str], galaxies: GalaxyIdentifiers, subclass_column: str | None = None
) -> dict[str, Label]:
    """Return, by id, the class label of each of `galaxies` that the tables at `urls` list."""
    return read_training_labels(urls, galaxies, subclass_column).classes


def _add_classes(
    labels: dict[str, Label],
    table: UserTable,
    matches: Sequence[tuple[int, str]],
    subclass_column: str | None,
    spellings: dict[str, str],
) -> None:
    class_names = _read_class_names(table, spellings)
    subclasses = [""] * len(table)
    if subclass_column and table.find_column(subclass_column):
        subclasses = table.get_text(subclass_column)
    for row, id in matches:
        label = Label(class_names[row], subclasses[row].casefold())
        field_pairs = list(zip(label, labels.get(id, label), strict=True))
        for value, previous in field_pairs:
            if value and previous and value != previous:
                raise table.make_row_error(
                    row, f"{id} is {value} in this row, but {previous} in an earlier one"
                )
        labels[id] = Label(*(value or previous for value, previous in field_pairs))


def assign_samples(galaxies: GalaxyIdentifiers, labels: TrainingLabels) -> list[str]:
    """Return each galaxy's sample in Bom et al. (2021): labelled, ambiguous (no class) or blind."""
    labelled_ids = labels.ids
    return [
        "labelled" if id in labelled_ids else "ambiguous" if id in labels.classes else "blind"
        for id in galaxies.ids
    ]


def encode_labels(names: Sequence[str]) -> tuple[tuple[str, ...], np.ndarray]:
    """Return the sorted distinct `names`, and each name's index in them (UNLABELLED if blank)."""
    distinct_names = tuple(sorted(set(names) - {""}))
    index_by_name = {name: index for index, name in enumerate(distinct_names)}
    return distinct_names, np.array([index_by_name.get(name, UNLABELLED) for name in names])


def _read_class_names(table: UserTable, spellings: dict[str, str]) -> list[str]:
    """Return each row's class, normalised so that `p_<class>` is a valid column name.

    `spellings` accumulates each class's original text, to detect collisions between tables too.
    """
    if not table.find_column(LABEL_COLUMNS):
        flags = [table.get_numbers(column) == 1 for column in GALAXY_ZOO_1_CLASSES]
        return np.select(flags, list(GALAXY_ZOO_1_CLASSES.values()), "").tolist()
    class_names = []
    for row, cell in enumerate(table.get_text(LABEL_COLUMNS)):
        text = unicodedata.normalize("NFKC", cell).rstrip(".").casefold()
        text = "" if text in BLANK_VALUES else re.sub(r"^(\d+)\.0+$", r"\1", text)
        name = re.sub(r"[^a-z0-9]", "_", text)
        if spellings.setdefault(name, text) != text:
            raise table.make_row_error(
                row, f"the labels {text!r} and {spellings[name]!r} would share the column p_{name}"
            )
        class_names.append(name)
    return class_names


def _join_galaxies(table: UserTable, galaxies: GalaxyIdentifiers) -> list[tuple[int, str]]:
    """Return (row, id) pairs: by id if any of the table's ids matches, else by position."""
    matches: list[tuple[int, str]] = []
    if table.find_column("id"):
        galaxy_ids = set(galaxies.ids)
        table_ids = galaxies.resolve_ids(table.get_ids("id", unique=False))
        matches = [(row, id) for row, id in enumerate(table_ids) if id in galaxy_ids]
    if (
        not matches
        and galaxies.positions
        and table.find_column(RA_ALIASES)
        and table.find_column(DEC_ALIASES)
    ):
        rows, indices = _match_positions(read_positions(table), galaxies.positions)
        matches = [(row, galaxies.ids[index]) for row, index in zip(rows, indices, strict=True)]
    if not matches:
        position_hint = f", or ra and dec within {MATCH_RADIUS_ARCSEC:g}″"
        raise InputError(
            f"No row of {table.url} matches a galaxy. It needs a column id with ids like "
            f"{galaxies.ids[0]!r}{position_hint if galaxies.positions else ''}."
        )
    return matches


def _match_positions(
    row_positions: tuple[np.ndarray, np.ndarray], galaxy_positions: tuple[np.ndarray, np.ndarray]
) -> tuple[list[int], list[int]]:
    """Return the nearest row and the index of each galaxy with a row within the match radius."""
    tree = KDTree(compute_unit_vectors(*row_positions))
    chords, nearest_rows = tree.query(compute_unit_vectors(*galaxy_positions))
    galaxy_indices = np.flatnonzero(chords <= np.radians(MATCH_RADIUS_ARCSEC / 3600))
    return nearest_rows[galaxy_indices].tolist(), galaxy_indices.tolist()
