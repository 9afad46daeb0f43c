"""Plotting a benchmark's report."""

from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from splusdist.diagnostics.benchmark.figures import BenchmarkReport
from splusdist.diagnostics.benchmark.summary import (
    format_heading,
    format_number,
    format_survey_cost,
)

BLUE, GREY = "#2a6fb0", "#8a8a8a"


def plot_report(report: BenchmarkReport, path: Path) -> None:
    """Save a figure of the projected stage times, and of each scaling that was measured."""
    figure = Figure(figsize=(12, 4), layout="constrained")
    figure.suptitle(f"{format_heading(report)}\n{format_survey_cost(report)}")
    scalings = [kind for kind in ("strong", "weak") if len(report[f"{kind}_scaling"]) > 1]
    stage_axes, *scaling_axes = figure.subplots(1, 1 + len(scalings), squeeze=False)[0]
    seconds = [stage["full_field_seconds"] for stage in report["stages"].values()]
    bars = stage_axes.barh(list(report["stages"]), seconds, color=BLUE)
    stage_axes.bar_label(bars, [format_number(value) for value in seconds], padding=3)
    stage_axes.set(title="A full field, projected", xlabel="Seconds of one worker")
    stage_axes.margins(x=0.15)
    stage_axes.invert_yaxis()
    for axes, kind in zip(scaling_axes, scalings, strict=True):
        _plot_scaling(axes, report[f"{kind}_scaling"])
        workload_label = "fixed work" if kind == "strong" else "fixed work per worker"
        axes.set_title(f"{kind.title()} scaling: {workload_label}")
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=120)


def _plot_scaling(axes: Axes, rounds: list[dict[str, float]]) -> None:
    worker_counts, rates = (
        [timing[key] for timing in rounds] for key in ("workers", "fields_per_hour")
    )
    ideal_rates = [timing["fields_per_hour"] / timing["efficiency"] for timing in rounds]
    axes.plot(worker_counts, ideal_rates, "--", color=GREY, label="ideal")
    axes.plot(worker_counts, rates, "o-", color=BLUE, label="measured, with efficiency")
    for timing, point in zip(
        rounds[1:], zip(worker_counts[1:], rates[1:], strict=True), strict=True
    ):
        label = f"{timing['efficiency']:.0%}"
        axes.annotate(label, point, (0, -16), textcoords="offset points", ha="center")
    axes.set(xlabel="Workers", ylabel="Fields per hour", xticks=worker_counts)
    axes.set_ylim(0, 1.1 * max(ideal_rates + rates))
    axes.margins(x=0.1)
    axes.legend(frameon=False, loc="lower right")
