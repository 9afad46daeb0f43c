"""`splusdist completeness`: the fraction of injected galaxies that a run detects."""

import argparse
import posixpath

from splusdist.cli import exit_status
from splusdist.cli.setting_options import add_cluster_options


def configure_parser(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Inject galaxies of known flux into a run's pixels, in memory, and plot the detected "
        "fraction against magnitude and surface brightness."
    )
    parser.set_defaults(handler=measure_completeness)
    add_argument = parser.add_argument
    add_argument("run", metavar="OUT", help="the output of `splusdist run`, with its cubes")
    add_argument(
        "-o",
        "--output",
        default="completeness.parquet",
        metavar="FILE",
        help="a row for each galaxy; the plot has the same name with .png (default: %(default)s)",
    )
    add_argument(
        "--count", type=int, default=1000, help="galaxies to inject (default: %(default)s)"
    )
    add_argument("--seed", type=int, default=0, help="the same seed injects the same galaxies")
    add_cluster_options(parser)


def measure_completeness(args: argparse.Namespace) -> int:
    from splusdist.cli.progress import ProgressBars
    from splusdist.cli.tables import output_table
    from splusdist.diagnostics.completeness import (
        completeness,
        plot_completeness,
        tabulate_by_magnitude,
    )
    from splusdist.storage.directory import Directory
    from splusdist.tables.export import export_table, get_export_format

    get_export_format(args.output)  # rejects an unknown suffix before any work
    with ProgressBars() as progress:
        trials = completeness(
            args.run, args.count, args.seed, args.workers, args.scheduler, progress
        )
    export_table(trials, args.output)
    plot_url = posixpath.splitext(args.output)[0] + ".png"
    directory_url, plot_name = posixpath.split(plot_url)
    Directory(directory_url or ".").write(plot_name, plot_completeness(trials))
    output_table(tabulate_by_magnitude(trials), None)
    progress.note(f"Wrote {args.output} and {plot_url}")
    return exit_status.SUCCESS
