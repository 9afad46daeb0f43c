"""`splusdist benchmark`: measure a cluster, and project the cost of the whole survey."""

import argparse
import json
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from splusdist import __version__
from splusdist.cli import exit_status
from splusdist.cli.fork_server import prestart_fork_server
from splusdist.cli.setting_options import add_setting_options, get_setting_values
from splusdist.core.errors import InputError
from splusdist.core.settings import Settings, load_settings

REPORT_FILES = "benchmark.json", "benchmark.png", "dask-report.html"
DEFAULT_SIZE_PX = 2560
MIN_SIZE_PX = 256


def configure_parser(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Time the pipeline on a few fields, by stage and by the number of workers. Project the "
        "hours that the survey would take, and how many CPU workers a GPU needs."
    )
    parser.set_defaults(handler=run_benchmark)
    add_argument = parser.add_argument
    add_argument("inputs", nargs="*", metavar="INPUT", help="your fields (default: simulated ones)")
    add_argument(
        "-o",
        "--out",
        default="splusdist-benchmark",
        help=f"a directory for {', '.join(REPORT_FILES)} (default: %(default)s)",
    )
    add_argument(
        "--scratch",
        metavar="DIR",
        help="a directory or s3:// URL that all workers can access, for the timed runs "
        "(default: OUT)",
    )
    add_argument("--config", metavar="FILE.toml", help="settings, as for `run`")

    group = parser.add_argument_group("workload")
    add_setting_options(group, "zero_points")
    group.add_argument(
        "--size",
        type=int,
        metavar="PIXELS",
        help=f"the width of a simulated field (default: {DEFAULT_SIZE_PX}; a full one has 11000)",
    )
    group.add_argument(
        "--fields-per-worker",
        type=int,
        default=2,
        metavar="N",
        help="fields to simulate, or to take from INPUT, for each worker (default: %(default)s)",
    )
    add_setting_options(group, "until", choices=("measure", "infer"))
    add_setting_options(group, "model")
    group.add_argument("--no-scaling", action="store_true", help="skip the rounds on fewer workers")

    group = parser.add_argument_group("machines")
    add_setting_options(
        group,
        "workers",
        help="CPU workers to start or, with --scheduler, to wait for and use (default: one per "
        "core, or all connected workers)",
    )
    add_setting_options(group, "scheduler", "device", "worker_wait")


def run_benchmark(args: argparse.Namespace) -> int:
    settings = _load_benchmark_settings(args)
    if "://" in args.out:
        raise InputError(f"-o {args.out} is not a local directory; only --scratch may be a URL")
    output_directory = Path(args.out)
    report_paths = [output_directory / name for name in REPORT_FILES]
    json_path, plot_path, dask_report_path = report_paths
    for path in report_paths:
        if path.exists():
            raise InputError(f"{path} exists: choose another directory with -o")

    prestart_fork_server(settings.scheduler, preload_models=settings.until == "infer")
    from splusdist.cli.progress import ProgressBars
    from splusdist.diagnostics.benchmark.figures import build_report
    from splusdist.diagnostics.benchmark.plot import plot_report
    from splusdist.diagnostics.benchmark.rounds import BenchmarkRequest, measure_cluster
    from splusdist.diagnostics.benchmark.summary import format_summary

    request = BenchmarkRequest(
        inputs=args.inputs,
        size_px=args.size or DEFAULT_SIZE_PX,
        fields_per_worker=args.fields_per_worker,
        worker_count=args.workers,
        scaling=not args.no_scaling,
        scratch_url=args.scratch or args.out,
    )
    is_new_directory = not output_directory.exists()
    output_directory.mkdir(parents=True, exist_ok=True)
    try:
        report = build_report(measure_cluster(request, settings, dask_report_path, ProgressBars()))
    except BaseException:
        dask_report_path.unlink(missing_ok=True)
        if is_new_directory:
            with suppress(OSError):
                output_directory.rmdir()
        raise
    timestamp = datetime.now(UTC).isoformat(timespec="seconds")
    provenance = {"software": __version__, "created": timestamp}
    json_path.write_text(json.dumps(provenance | report, indent=1) + "\n")
    plot_report(report, plot_path)
    print(*format_summary(report), f"The report is in {output_directory}", sep="\n")
    return exit_status.SUCCESS


def _load_benchmark_settings(args: argparse.Namespace) -> Settings:
    """Load the settings, and reject those that a benchmark does not support."""
    from splusdist.diagnostics.benchmark.figures import MAG_LIMIT
    from splusdist.simulation.frames import FULL_SIZE

    options = get_setting_values(args)
    if args.scheduler:  # --workers then counts the workers of that cluster
        del options["workers"]
    settings = load_settings(args.config, **options)
    if settings.targets or settings.mag_limit != MAG_LIMIT or settings.until == "ingest":
        raise InputError(
            f"{args.config}: a benchmark detects and measures galaxies to r = {MAG_LIMIT}, so "
            "leave out targets, mag_limit and until"
        )
    if args.fields_per_worker < 1 or (args.workers is not None and args.workers < 1):
        raise InputError("--workers and --fields-per-worker must be at least 1")
    if args.size is not None and (args.inputs or not MIN_SIZE_PX <= args.size <= FULL_SIZE):
        raise InputError(
            f"--size applies only to simulated fields, and must be from {MIN_SIZE_PX} to "
            f"{FULL_SIZE}"
        )
    if args.zero_points and not args.inputs:
        raise InputError("--zero-points applies only to input fields, and no INPUT was specified")
    return settings.model_copy(update={"drop_cubes": False})  # timing the model needs a cube
