"""Progress output: bars on a terminal, and periodic lines otherwise."""

import time
from datetime import timedelta
from typing import Self

from rich.console import Console
from rich.progress import (
    BarColumn,
    Progress,
    TaskID,
    TaskProgressColumn,
    TextColumn,
    TimeElapsedColumn,
    TimeRemainingColumn,
)

from splusdist.core.progress import Observer

LOG_INTERVAL_SECONDS = 30
SPEED_WINDOW_SECONDS = 600  # stages alternate, so a short window would give an unstable estimate
ROUNDING_TOLERANCE = 1e-9  # fractional increments must not sum to just under the total


class ProgressBars(Observer):
    """An observer that shows the progress of each stage on stderr."""

    def __init__(self) -> None:
        self._console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
        self._progress = Progress(
            TextColumn("{task.description:8}"),
            BarColumn(),
            TaskProgressColumn(),
            TimeElapsedColumn(),
            TextColumn("left"),
            TimeRemainingColumn(),
            console=self._console,
            speed_estimate_period=SPEED_WINDOW_SECONDS,
            disable=not self._console.is_terminal,
            refresh_per_second=2,
        )
        self._task_ids: dict[str, TaskID] = {}
        self._last_log_times: dict[str, float] = {}

    def __enter__(self) -> Self:
        self._progress.start()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._progress.live.stop()

    def expect(self, stage: str, amount: int) -> None:
        if amount:
            self._task_ids[stage] = self._progress.add_task(stage, total=amount, start=False)

    def advance(self, stage: str, amount: float) -> None:
        task_id = self._task_ids[stage]
        self._progress.start_task(task_id)
        self._progress.advance(task_id, amount * (1 + ROUNDING_TOLERANCE))
        if self._progress.disable:
            self._log_progress(stage)

    def note(self, text: str) -> None:
        self._console.print(text)

    def _log_progress(self, stage: str) -> None:
        task = self._progress.tasks[self._task_ids[stage]]
        if task.finished:
            self.note(f"{stage}: done")
            return
        now = time.monotonic()
        last_log_time = self._last_log_times.setdefault(stage, now)
        if now - last_log_time >= LOG_INTERVAL_SECONDS and task.time_remaining:
            self._last_log_times[stage] = now
            remaining_time = timedelta(seconds=task.time_remaining)
            self.note(f"{stage}: {task.percentage:.0f}%, {remaining_time} left")
