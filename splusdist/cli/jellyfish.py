"""`splusdist jellyfish`: the steps of the jellyfish study.

Each step calls the function of the same name in `splusdist.jellyfish`. The destination of each
option is a parameter of that function.
"""

import argparse
import posixpath
import sys
from argparse import ArgumentParser
from collections.abc import Callable
from contextlib import ExitStack

from splusdist.cli import exit_status
from splusdist.cli.fork_server import prestart_fork_server
from splusdist.cli.setting_options import add_cluster_options
from splusdist.cli.tables import output_table
from splusdist.core.settings import load_settings

_JOIN_HELP = "rows come from the first, and columns from any, joined by id"
_NO_TABLE_HELP = "without a table, every galaxy of the run"
_TASK_MODULES = "splusdist.jellyfish.halpha.measure", "splusdist.jellyfish.halpha.panels"
_NON_PARAMETERS = "handler", "step", "verbose"


def configure_parser(parser: ArgumentParser) -> None:
    parser.description = (
        "The study of Gondhalekar et al. (2024), step by step. With -o NAME.csv, a step also "
        "writes its plots and additional tables, as NAME.png, NAME_counts.csv and so on."
    )
    parser.set_defaults(handler=run_step)
    steps = parser.add_subparsers(title="steps", metavar="STEP", required=True, dest="step")

    def add_step(name: str, summary: str, *shared_options: Callable) -> Callable:
        """Add a step with these shared options, and return its `add_argument` method."""
        description = f"{summary[0].upper()}{summary[1:]}."
        step_parser = steps.add_parser(name, help=summary, description=description)
        for add_options in shared_options:
            add_options(step_parser)
        return step_parser.add_argument

    add_argument = add_step(
        "candidates",
        "select H-alpha emitters and a control sample",
        *(_add_run_argument, _add_output_option, add_cluster_options),
    )
    add_argument("tables", nargs="*", metavar="TABLE", help=f"id, and z if known; {_NO_TABLE_HELP}")
    add_argument("--sigma", type=float, help="the minimum significance of an emitter (default: 3)")

    add_argument = add_step(
        "panels",
        "render the images and the manifest for voting",
        *(_add_run_argument, add_cluster_options),
    )
    add_argument(
        "tables", nargs="+", metavar="TABLE", help="id; with `selection`, only its samples"
    )
    add_argument(
        "-o", "--folder", required=True, help="the directory for the images and manifest.csv"
    )

    add_argument = add_step(
        "jclass",
        "combine the votes into one JClass per galaxy",
        *(_add_output_option, _add_run_option),
    )
    add_argument("votes", metavar="VOTES", help="id, voter, jclass, merger; or a Zooniverse export")
    add_argument(
        "--keep-last", action="store_true", help="let a voter's later vote replace an earlier one"
    )

    add_argument = add_step(
        "recalibrate",
        "assign uncertain galaxies their neighbours' JClass",
        *(_add_run_argument, _add_output_option),
    )
    add_argument("tables", nargs="+", metavar="TABLE", help="the output of `jclass`")
    add_argument("-k", type=int, help="neighbours (default: 4)")

    add_argument = add_step(
        "search",
        "rank a run's galaxies by similarity to a few jellyfish",
        *(_add_run_argument, _add_output_option, add_cluster_options),
    )
    add_argument(
        "tables",
        nargs="*",
        metavar="TABLE",
        help=f"the output of `candidates` is fastest; {_NO_TABLE_HELP}",
    )
    add_argument("--examples", required=True, metavar="TABLE", help="the ids of secure jellyfish")

    physical_options = (
        _add_run_argument,
        _add_output_option,
        _add_redshift_options,
        _add_galaxy_cluster_options,
    )
    add_argument = add_step(
        "sfr", "measure H-alpha, star formation and mass", *physical_options, add_cluster_options
    )
    add_argument(
        "--imf", choices=("salpeter", "chabrier"), help="of SFRs and masses (default: salpeter)"
    )
    add_argument(
        "--cigale", metavar="RESULTS", help="take masses from CIGALE's results, not from g - i"
    )
    add_argument(
        "--no-maps", action="store_true", help="write no FITS map of each galaxy in NAME_maps"
    )

    add_step("cigale", "write the input of the SED fitter CIGALE", *physical_options)

    add_argument = add_step(
        "environment",
        "locate galaxies in their cluster",
        *(_add_output_option, _add_galaxy_cluster_options, _add_run_option),
    )
    add_argument(
        "tables", nargs="+", metavar="TABLE", help=f"id, ra, dec, z, trail_pa; {_JOIN_HELP}"
    )
    add_argument(
        "--from-tail",
        action="store_true",
        help="take the direction of motion as opposite to tail_pa, not along trail_pa",
    )

    add_argument = add_step(
        "statistics", "compare jellyfish with other galaxies", _add_output_option, _add_run_option
    )
    add_argument(
        "tables", nargs="+", metavar="TABLE", help=f"id, jclass, sfr, selection, …; {_JOIN_HELP}"
    )
    add_argument(
        "--max-error",
        type=float,
        metavar="FRACTION",
        help="the maximum relative error of an SFR that is used (default: 0.5)",
    )


def _add_run_argument(parser: ArgumentParser) -> None:
    parser.add_argument("run", metavar="OUT", help="the output of `splusdist run`")


def _add_run_option(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--run", metavar="OUT", help="check the ids against this run, and use its columns"
    )


def _add_output_option(parser: ArgumentParser) -> None:
    parser.add_argument(
        "-o",
        "--output",
        metavar="FILE",
        help="a table, as for `query`; plots and additional tables go to the same directory "
        "(default: print only the table)",
    )


def _add_redshift_options(parser: ArgumentParser) -> None:
    parser.add_argument(
        "tables", nargs="+", metavar="TABLE", help=f"id, z, ebv, distance (Mpc); {_JOIN_HELP}"
    )
    parser.add_argument("--ebv", type=float, help="the Milky Way's E(B-V), where no table has it")


def _add_galaxy_cluster_options(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--cluster",
        metavar="NAME",
        help="Antlia, Fornax, Hydra or one of --clusters (default: each row's column `cluster`, "
        "else the only row of --clusters)",
    )
    parser.add_argument(
        "--clusters",
        metavar="TABLE",
        help="other clusters: name, ra, dec, z, distance, r200, sigma",
    )


def run_step(args: argparse.Namespace) -> int:
    uses_workers = "workers" in args
    # A search that has tables usually finds its measurements there, and reads no pixels.
    if uses_workers and not (args.step == "search" and args.tables):
        prestart_fork_server(args.scheduler, preload_modules=_TASK_MODULES)
    from splusdist import jellyfish
    from splusdist.tables.export import get_export_format

    parameters = {
        name: value
        for name, value in vars(args).items()
        if value is not None and name not in _NON_PARAMETERS
    }
    if output_path := parameters.pop("output", None):
        get_export_format(output_path)  # rejects an unknown suffix before any work
    if not parameters.pop("no_maps", True) and output_path:
        parameters["maps"] = f"{posixpath.splitext(output_path)[0]}_maps"
    with ExitStack() as stack:
        if uses_workers:
            from splusdist.cli.progress import ProgressBars

            parameters["settings"] = load_settings(
                workers=parameters.pop("workers", None),
                scheduler=parameters.pop("scheduler", None),
            )
            parameters["observer"] = stack.enter_context(ProgressBars())
        result = getattr(jellyfish, args.step)(**parameters)

    if not output_path and "output" in args:
        output_table(result.table, None)
    print(result.summary, file=sys.stderr)
    if output_path:
        print(f"Wrote {', '.join(result.save(output_path))}", file=sys.stderr)
    for field, message in result.faults.items():
        print(f"{field} failed: {message}", file=sys.stderr)
    return exit_status.PARTIAL_FAILURE if result.faults else exit_status.SUCCESS
