"""Read vote fractions and numeric labels, and infer the decision tree of the votes."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from splusdist.core.errors import InputError
from splusdist.core.votes import GALAXY_ZOO_2_CONSENSUS, GALAXY_ZOO_2_VOTES, VOTE_PREFIX
from splusdist.models.config import Consensus, Heads, NumericValue, Question
from splusdist.tables import UserTable

# `vote_<question>_<answer>`, or `Class<question>.<answer>` as in the Kaggle Galaxy Challenge.
_VOTE_COLUMN = re.compile(r"vote_([a-z0-9]+)_([a-z0-9_]+)|class_?(\d+)_(\d+)")
_RESERVED_VALUE_NAME = re.compile(r"(p|vote)_.*|.*_err|votes|classes|embedding|similarity")
SUM_TOLERANCE = 0.02  # between a question's fractions and the answer that leads to it
MIN_CONSISTENT_FRACTION = 0.98  # of the galaxies


@dataclass
class NumericLabels:
    """Vote fractions and numeric labels, by column and then by galaxy id."""

    columns: dict[str, dict[str, float]] = field(default_factory=dict)
    consensus: dict[str, str] = field(default_factory=dict)  # the vote column of each `p_<name>`

    @property
    def ids(self) -> set[str]:
        return set[str]().union(*self.columns.values())

    def add_table(
        self, table: UserTable, matches: Sequence[tuple[int, str]], value_columns: Sequence[str]
    ) -> None:
        """Add the votes and `value_columns` of the (row, id) `matches` of `table`."""
        names = find_vote_columns(table)
        names |= {
            column: _normalise_value_name(name)
            for name in value_columns
            if (column := table.find_column(name))
        }
        for column, name in names.items():
            numbers, labels = table.get_numbers(column), self.columns.setdefault(name, {})
            if name.startswith(VOTE_PREFIX):
                is_invalid, requirement = (numbers < 0) | (numbers > 1), "a fraction from 0 to 1"
            else:
                is_invalid, requirement = np.isinf(numbers), "a finite number"
            for row in np.flatnonzero(is_invalid)[:1]:
                raise table.make_row_error(row, f"{column} is {numbers[row]:g}, not {requirement}")
            values = numbers.tolist()
            for row, id in matches:
                value = values[row]
                if value == value and labels.setdefault(id, value) != value:
                    raise table.make_row_error(
                        row, f"{column} of {id} is {value:g} here, but {labels[id]:g} earlier"
                    )

    def get_values(self, column: str, ids: Sequence[str]) -> np.ndarray:
        """Return a column for `ids`, with NaN where a galaxy has no label."""
        labels = self.columns.get(column, {})
        return np.array([labels.get(id, np.nan) for id in ids], np.float32)

    def build_heads(self, ids: Sequence[str]) -> Heads:
        """Define the heads that learn these labels from the galaxies `ids`."""
        consensus = {
            name: _normalise_vote_name(vote) or vote for name, vote in self.consensus.items()
        }
        columns = {name: self.get_values(name, ids) for name in self.columns}
        for name, values in columns.items():
            if len(set(values[np.isfinite(values)])) < (1 if name.startswith(VOTE_PREFIX) else 2):
                raise InputError(f"{name} has too few distinct values outside the test split.")
        votes = {name: values for name, values in columns.items() if name.startswith(VOTE_PREFIX)}
        if votes.keys() == GALAXY_ZOO_2_VOTES.keys():
            votes = {name: votes[name] for name in GALAXY_ZOO_2_VOTES}
            consensus = GALAXY_ZOO_2_CONSENSUS | consensus
        if unknown_votes := set(consensus.values()) - votes.keys():
            raise InputError(f"--consensus: the labels have no column {min(unknown_votes)}.")
        if invalid_names := [name for name in consensus if not re.fullmatch(r"[a-z0-9_]+", name)]:
            raise InputError(f"--consensus: {invalid_names[0]!r} is not letters, digits and _.")
        return Heads(
            questions=_infer_questions(votes),
            consensus=tuple(Consensus(name=name, vote=vote) for name, vote in consensus.items()),
            values=tuple(
                NumericValue(name=name, mean=np.nanmean(values), std=np.nanstd(values))
                for name, values in columns.items()
                if name not in votes
            ),
        )

    def build_targets(self, heads: Heads, ids: Sequence[str]) -> np.ndarray:
        """Return the (galaxy, column) labels of `heads.columns`; NaN if absent, and for errors."""
        labels = {name: self.get_values(name, ids) for name in heads.columns}
        for question in heads.questions:  # some answers alone would be learnt as the whole vote
            is_incomplete = np.isnan([labels[vote] for vote in question.votes]).any(0)
            for vote in question.votes:
                labels[vote][is_incomplete] = np.nan
        for consensus in heads.consensus:
            labels[consensus.column] = _find_consensus(heads, consensus.vote, labels)
        return np.array(list(labels.values()), np.float32).reshape(-1, len(ids)).T.copy()


def find_vote_columns(table: UserTable) -> dict[str, str]:
    """Map each column of vote fractions in `table` to its standard name.

    A question needs two answers, so a lone column such as `vote_count_total` is something else.
    """
    names = {column: _normalise_vote_name(column) for column in table.columns.column_names}
    questions = {column: name.split("_")[1] for column, name in names.items() if name}
    answer_counts = Counter(questions.values())
    return {column: names[column] for column in questions if answer_counts[questions[column]] > 1}


def _normalise_vote_name(column: str) -> str:
    """Return the standard name of a column of vote fractions, or "" for any other column."""
    match = _VOTE_COLUMN.fullmatch(re.sub(r"[\W_]+", "_", column.strip().casefold()))
    return VOTE_PREFIX + "_".join(filter(None, match.groups())) if match else ""


def _normalise_value_name(column: str) -> str:
    name = re.sub(r"[^a-z0-9]", "_", column.casefold())
    if _RESERVED_VALUE_NAME.fullmatch(name):
        raise InputError(f"--numeric {column}: the name {name} is reserved; rename the column.")
    return name


def _infer_questions(votes: Mapping[str, np.ndarray]) -> tuple[Question, ...]:
    """Order the questions so that each follows its parent: the answer to which it sums."""
    pending = defaultdict(list)
    for name in votes:
        pending[name.split("_")[1]].append(name)
    questions = []
    candidates: dict[str | None, np.ndarray | float] = {None: 1.0}
    while pending:
        for label, names in pending.items():
            errors = _compare_sum([votes[name] for name in names], candidates)
            if min(errors.values(), default=1) <= SUM_TOLERANCE:
                del pending[label]
                break
        else:
            label, names = next(iter(pending.items()))
            raise InputError(
                f"The vote question {label} ({', '.join(names)}) needs fractions that sum to 1, or "
                "to the answer that leads to the question."
            )
        questions.append(Question(votes=tuple(names), parent=min(errors, key=errors.__getitem__)))
        candidates.update({name: votes[name] for name in names})
    return tuple(questions)


def _compare_sum(
    answers: Sequence[np.ndarray], candidates: Mapping[str | None, np.ndarray | float]
) -> dict[str | None, float]:
    """Return how far the sum of `answers` is from each candidate, for nearly all galaxies."""
    total = np.sum(answers, axis=0)
    return {
        name: float(np.quantile(differences, MIN_CONSISTENT_FRACTION))
        for name, fractions in candidates.items()
        if len(differences := _drop_nan(abs(total - fractions)))
    }


def _drop_nan(values: np.ndarray) -> np.ndarray:
    return values[~np.isnan(values)]


def _find_consensus(heads: Heads, vote: str, labels: Mapping[str, np.ndarray]) -> np.ndarray:
    """Return 1 where each answer on the path to `vote` has the most votes of its question."""
    path = heads.get_path(vote)
    margins = [
        labels[answer] - labels[rival]
        for question in heads.questions
        for answer in set(question.votes).intersection(path)
        for rival in question.votes
        if rival != answer
    ]
    return np.heaviside(np.min(margins, axis=0), 0)  # NaN stays NaN
