"""A benchmark's report as text: the timings, the survey's projected cost, and recommendations."""

import math

from splusdist.diagnostics.benchmark.figures import SECONDS_PER_HOUR, BenchmarkReport

MIN_COMPUTING_FRACTION = 0.8  # CPU time over task time; a smaller ratio gets a warning
MIN_GALAXY_COUNT = 50  # with fewer, per-field overhead and noise dominate the projection


def format_summary(report: BenchmarkReport) -> list[str]:
    """Return the lines that `splusdist benchmark` prints."""
    sections = {
        format_heading(report): _format_timings(report),
        f"A full field of {report['footprint']['galaxies_per_field']:,.0f} galaxies, projected "
        "for one worker": _format_stage_table(report),
        format_survey_cost(report): _format_survey_duration(report),
    }
    if "infer" in report["stages"]:
        sections["GPUs"] = (
            _format_gpu_comparison(report) if report["gpu"] else _format_gpu_potential(report)
        )
    return [
        line for title, lines in sections.items() for line in (title, *_indent_lines(lines), "")
    ]


def format_heading(report: BenchmarkReport) -> str:
    """Return a sentence that describes the cluster and the timed fields."""
    cluster, workload = report["cluster"], report["input"]
    gpu_text = f" and {cluster['gpus']} GPU(s)" if cluster["gpus"] else ""
    return (
        f"Timed on {cluster['workers']} CPU worker(s){gpu_text}: {workload['fields']} "
        f"{'simulated ' * workload['simulated']}field(s), each "
        f"{format_number(100 * workload['share_of_full_field'])}% of a full one, with "
        f"{workload['galaxies']:,} galaxies in all"
    )


def format_survey_cost(report: BenchmarkReport) -> str:
    """Return a sentence with the survey's projected core-hours and GPU-hours."""
    footprint = report["footprint"]
    gpu = f" and {format_number(footprint['gpu_hours'])} GPU-hours" if report["gpu"] else ""
    return (
        f"The survey's {footprint['fields']:,} fields"
        f"{'' if 'infer' in report['stages'] else ', without a model'}: "
        f"{format_number(footprint['core_hours'])} core-hours{gpu}"
    )


def format_number(value: float) -> str:
    """Format `value` as an integer, or with two significant digits if it is below 10."""
    return f"{value:,.0f}" if value >= 10 else f"{value:.2g}"


def _format_timings(report: BenchmarkReport) -> list[str]:
    total = report["total"]
    lines = [
        f"{format_number(total['fields_per_hour'])} such fields per hour, or "
        f"{format_number(total['galaxies_per_second'])} galaxies per second, with the workers busy "
        f"{total['busy_share']:.0%} of the time",
        f"Peak memory of a worker: {report['peak_memory_bytes']['worker'] / 1e9:.2f} GB",
    ]
    for kind in ("strong", "weak"):
        if len(rounds := report[f"{kind}_scaling"]) > 1:
            lines.append(
                f"{kind.title()} scaling from {rounds[0]['workers']} to {rounds[-1]['workers']} "
                f"workers: {rounds[-1]['efficiency']:.0%} efficient"
            )
    if (fraction := report["cpu_seconds"]["computing_share"]) < MIN_COMPUTING_FRACTION:
        lines.append(
            f"Warning: tasks computed for only {fraction:.0%} of their time. Use a dedicated core "
            "for each worker, or faster storage"
        )
    if report["input"]["galaxies"] < MIN_GALAXY_COUNT:
        lines.append(
            "Warning: too few galaxies for a reliable projection. Use larger or more fields"
        )
    if untuned_count := report["cluster"]["untuned_workers"]:
        lines.append(
            f"Warning: {untuned_count} worker(s) waste time on allocating memory. Start them after "
            "`. deploy/worker.env`, from splusdist's repository"
        )
    return lines


def _format_stage_table(report: BenchmarkReport) -> list[str]:
    format_row, galaxy_count = (
        "{:8} {:>8} {:>12} {:>11}".format,
        report["footprint"]["galaxies_per_field"],
    )
    lines = [format_row("stage", "seconds", "fields/hour", "galaxies/s")]
    for name, stage in report["stages"].items():
        seconds = stage["full_field_seconds"]
        line = format_row(
            name, *map(format_number, (seconds, SECONDS_PER_HOUR / seconds, galaxy_count / seconds))
        )
        lines.append(line + "  on a GPU" * bool(name == "infer" and report["gpu"]))
    return lines


def _format_survey_duration(report: BenchmarkReport) -> list[str]:
    footprint = report["footprint"]
    hours = dict.fromkeys(format_number(footprint[key]) for key in ("hours", "hours_at_busy_share"))
    return [
        f"{' to '.join(hours)} hours on this cluster",
        f"The scheduler supports about {format_number(footprint['workers_per_scheduler'])} workers",
    ]


def _format_gpu_potential(report: BenchmarkReport) -> list[str]:
    seconds = {name: stage["full_field_seconds"] for name, stage in report["stages"].items()}
    fraction = seconds["infer"] / sum(seconds.values())
    return [
        f"They run only the infer stage, so they can save at most {fraction:.0%} of the time",
        "To measure how many CPU workers one needs, rerun with a GPU worker and --device cuda",
    ]


def _format_gpu_comparison(report: BenchmarkReport) -> list[str]:
    gpu, gpu_count = report["gpu"], report["cluster"]["gpus"]
    if gpu["needed"] > gpu_count:
        recommendation = f"The CPU workers would wait: they need {math.ceil(gpu['needed'])} GPUs"
    else:
        recommendation = (
            f"This cluster keeps its GPU(s) busy {gpu['needed'] / gpu_count:.0%} of the time"
        )
    return [
        f"One GPU keeps up with {format_number(gpu['keeps_up_with_workers'])} CPU workers",
        f"When busy, it does the work of {format_number(gpu['replaces_workers'])} more",
        recommendation,
        f"With --device cpu the survey would take {format_number(gpu['hours_without'])} hours, not "
        f"{format_number(report['footprint']['hours'])}",
    ]


def _indent_lines(lines: list[str]) -> list[str]:
    return [f"  {line}" for line in lines]
