"""`splusdist run`: the main pipeline."""

import argparse
import sys
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

from splusdist.cli import exit_status
from splusdist.cli.setting_options import (
    add_cluster_options,
    add_setting_options,
    get_setting_values,
)
from splusdist.core.settings import Settings, load_settings

if TYPE_CHECKING:
    from splusdist.pipeline.driver import RunOutcome
    from splusdist.query.run import Run


def configure_parser(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Process FITS fields or cut-outs into a catalogue and a similarity index. Running it again "
        "resumes, and adds new fields; OUT keeps its calibration, galaxy selection, models and "
        "dust maps unless others are specified. Without INPUT it applies the options to the fields "
        "in OUT. A run that would lose or mix published data is rejected."
    )
    parser.set_defaults(handler=process_fields)
    add_argument = parser.add_argument
    add_argument("inputs", nargs="*", metavar="INPUT", help="a directory, file, glob or s3:// URL")
    add_argument(
        "-o", "--out", required=True, help="a new directory or s3:// URL, or an earlier run's"
    )
    add_setting_options(parser, "drop_cubes")
    add_argument(
        "--dry-run", action="store_true", help="check the inputs, and estimate the resources"
    )
    add_argument("--config", metavar="FILE.toml", help="any of the settings; options override it")

    group = parser.add_argument_group("calibration (from the headers by default)")
    add_setting_options(group, "zero_points", "uncalibrated")
    group = parser.add_argument_group("galaxies (detected by default)")
    add_setting_options(group, "mag_limit", "targets", "where", "dust_map")
    group = parser.add_argument_group("published data (protected by default)")
    add_setting_options(group, "allow_loss", "allow_mixed")
    group = parser.add_argument_group("stages and machines")
    add_setting_options(group, "until", "model", "device")
    add_cluster_options(group)
    add_setting_options(group, "worker_wait")


def process_fields(args: argparse.Namespace) -> int:
    settings = load_settings(args.config, **get_setting_values(args))
    if args.dry_run:
        return print_plan(args.inputs, args.out, settings)
    return run_and_report(args.inputs, args.out, settings)


def print_plan(inputs: Sequence[str], output_url: str, settings: Settings) -> int:
    """Validate the inputs, print the run's resource estimate and return the exit status."""
    from splusdist.pipeline.estimate import describe_plan
    from splusdist.pipeline.preparation import prepare_run

    prepared = prepare_run(inputs, output_url, settings, dry_run=True)
    print("\n".join(describe_plan(prepared.plan, prepared.settings)))
    return exit_status.PARTIAL_FAILURE if prepared.plan.faults else exit_status.SUCCESS


def run_and_report(inputs: Sequence[str], output_url: str, settings: Settings) -> int:
    """Run the pipeline with progress bars, print its summary and return the exit status."""
    start_time = time.monotonic()
    from splusdist.cli.fork_server import prestart_fork_server

    prestart_fork_server(
        settings.scheduler, preload_models=settings.until == "infer", output_url=output_url
    )
    from splusdist.cli.progress import ProgressBars
    from splusdist.pipeline.driver import run_pipeline

    with ProgressBars() as progress:
        outcome = run_pipeline(inputs, output_url, settings, progress)
    print_outcome(outcome, output_url, start_time)
    if outcome.faults:
        return exit_status.PARTIAL_FAILURE
    return exit_status.SUCCESS


def print_outcome(outcome: "RunOutcome", output_url: str, start_time: float) -> None:
    """Write the report, and print the summary of a run that began at `start_time` (monotonic)."""
    from splusdist.cli.summary import format_errors, format_summary
    from splusdist.query.run import Run

    run = Run(output_url, low_memory=True) if outcome.manifest else None
    report_url = ensure_report(run, outcome.is_new_version) if run else None
    elapsed_seconds = time.monotonic() - start_time
    lines = format_summary(outcome, output_url, run, elapsed_seconds, report_url)
    print("\n".join(lines), flush=True)
    for message in format_errors(outcome):
        print(f"splusdist: {message}", file=sys.stderr)


def ensure_report(run: "Run", is_new_version: bool) -> str | None:
    """Return the URL of the latest version's report, writing it if it is missing or stale."""
    from splusdist.stores.run.paths import MANIFEST, REPORT

    directory = run.published.output_directory
    if not is_new_version and directory.exists(REPORT):
        report_time = directory.fs.modified(directory.get_path(REPORT))
        manifest_time = directory.fs.modified(directory.get_path(MANIFEST))
        if report_time >= manifest_time:
            return directory.get_url(REPORT)
    from splusdist.reports.report import write_report_after_run

    return write_report_after_run(run)
