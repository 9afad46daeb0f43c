"""`splusdist neighbours`: the table of every galaxy's neighbours and novelty."""

import argparse
import shlex

from splusdist.cli import exit_status
from splusdist.cli.setting_options import add_cluster_options
from splusdist.cli.tables import add_run_argument

OUTLIER_QUERY = "SELECT id, novelty FROM neighbours ORDER BY novelty DESC LIMIT 20"


def configure_parser(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Search for the neighbours of every galaxy, and write the SQL table `neighbours`: id, "
        "novelty, neighbours, similarities. Outliers have the highest novelty. An interrupted job "
        "resumes."
    )
    parser.set_defaults(handler=compute_neighbours)
    add_run_argument(parser)
    parser.add_argument("-k", type=int, default=10, help="neighbours to list (default: 10)")
    add_cluster_options(parser)


def compute_neighbours(args: argparse.Namespace) -> int:
    from splusdist.cli.progress import ProgressBars
    from splusdist.pipeline.jobs.neighbours import find_neighbours

    with ProgressBars() as progress:
        galaxy_count = find_neighbours(args.out, args.k, args.workers, args.scheduler, progress)
    print(f"Found the neighbours of {galaxy_count:,} galaxies. To list the outliers:")
    print(f'  splusdist query {shlex.quote(args.out)} "{OUTLIER_QUERY}"')
    return exit_status.SUCCESS
