"""Collection of input errors, so that all of them are reported at once."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Self

import numpy as np

from splusdist.core.errors import InputError

MAX_LISTED_ERRORS = 50
MAX_DESCRIBED_ROWS = 10  # per check; further rows are listed by number
MAX_LISTED_RANGES = 200


class ErrorCollector:
    """Context manager that collects the InputErrors of several checks and raises one on exit."""

    def __init__(self) -> None:
        self.messages: list[str] = []
        # Chained to the combined error, so that the retry policy can detect a storage outage.
        self._first_cause: BaseException | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, exception_type: type | None, *_: object) -> None:
        if self.messages and not exception_type:
            raise combine_error_messages(self.messages) from self._first_cause

    @contextmanager
    def capture_errors(self) -> Iterator[None]:
        """Record and suppress an InputError raised in the block."""
        try:
            yield
        except InputError as error:
            self.messages += get_error_messages(error)
            self._first_cause = self._first_cause or error.__cause__


class MultipleInputError(InputError):
    """Several input errors. Each argument is one message, displayed on a separate line."""

    def __str__(self) -> str:
        lines = [f"{len(self.args)} problems:", *self.args[:MAX_LISTED_ERRORS]]
        if len(self.args) > MAX_LISTED_ERRORS:
            lines.append(f"and {len(self.args) - MAX_LISTED_ERRORS} more")
        return "\n  ".join(lines)


def combine_error_messages(messages: Iterable[str]) -> InputError:
    """Return one InputError for a non-empty sequence of `messages`, without duplicates."""
    unique_messages = list(dict.fromkeys(messages))
    if len(unique_messages) > 1:
        return MultipleInputError(*unique_messages)
    return InputError(unique_messages[0])


def get_error_messages(error: InputError) -> list[str]:
    """Return the individual messages of a single or combined error."""
    return [str(message) for message in error.args]


def reject_lines(
    url: str,
    line_numbers: np.ndarray,
    format_message: Callable[[int], str],
    noun: str = "line",
) -> None:
    """Raise one InputError that names all of `line_numbers`, unless the array is empty.

    Parameters
    ----------
    url
        The table that contains the invalid rows.
    line_numbers
        One-based, in ascending order.
    format_message
        Returns the message for an index into `line_numbers`.
    noun
        "line" for a text file, else "row".
    """
    described_lines, remaining_lines = np.split(line_numbers, [MAX_DESCRIBED_ROWS])
    messages = [
        f"{url}, {noun} {line_number}: {format_message(index)}"
        for index, line_number in enumerate(described_lines)
    ]
    if remaining_lines.size:
        ranges = _format_ranges(remaining_lines)
        messages[-1] += f" (and {remaining_lines.size:,} more, at {noun} {ranges})"
    if messages:
        raise combine_error_messages(messages)


def format_truncated_list(items: Iterable[object], max_count: int = 5) -> str:
    """Join the first `max_count` items with commas, and append the count of the remainder."""
    labels = [str(item) for item in items]
    suffix = f" and {len(labels) - max_count} more" if len(labels) > max_count else ""
    return ", ".join(labels[:max_count]) + suffix


def _format_ranges(numbers: np.ndarray) -> str:
    """Format ascending integers as ranges, such as "12-101, 103"."""
    is_gap = np.diff(numbers) != 1
    bounds = zip(numbers[np.r_[True, is_gap]], numbers[np.r_[is_gap, True]], strict=True)
    ranges = (first if first == last else f"{first}-{last}" for first, last in bounds)
    return format_truncated_list(ranges, MAX_LISTED_RANGES)
