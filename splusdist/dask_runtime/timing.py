"""Measuring the time that workers spend in tasks."""

import time
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple


class TimedResult(NamedTuple):
    value: Any
    seconds: dict[str, float]  # by step


class TimedFunction:
    """Wraps `function` to return a TimedResult, with its duration under the name `step`."""

    def __init__(self, step: str, function: Callable[..., Any]) -> None:
        self._step, self._function = step, function
        self.__name__ = getattr(function, "__name__", step)  # which names its tasks

    def __call__(self, *args: Any) -> TimedResult:
        start_time = time.perf_counter()
        value = self._function(*args)
        return TimedResult(value, {self._step: time.perf_counter() - start_time})


def sum_seconds(results: Iterable[TimedResult]) -> dict[str, float]:
    """Return the total duration of each step."""
    totals: Counter[str] = Counter()
    for result in results:
        totals.update(result.seconds)
    return dict(totals)
