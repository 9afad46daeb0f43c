"""`splusdist remove`: publish a version without some fields or patches."""

import argparse
import time

from splusdist.cli import exit_status
from splusdist.cli.run import print_outcome
from splusdist.cli.setting_options import (
    add_cluster_options,
    add_setting_options,
    get_setting_values,
)
from splusdist.cli.tables import add_run_argument
from splusdist.core.settings import load_settings


def configure_parser(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Publish a version of OUT without these fields or patches. A galaxy that is also in "
        "another patch keeps a row, and a target that is in none gets an empty row. Their files "
        "are deleted at the next publish; a later `run` with their images as input adds them again."
    )
    parser.set_defaults(handler=remove_patches)
    add_run_argument(parser)
    for option, description in {
        "--field": "remove all the patches of this field; may be repeated",
        "--patch": "a value of the column `patch`; may be repeated",
    }.items():
        parser.add_argument(option, action="append", default=[], metavar="NAME", help=description)
    parser.add_argument("--dry-run", action="store_true", help="show what would be removed")
    add_setting_options(parser, "dust_map", help="as for `run`, if OUT's map has moved")
    add_setting_options(parser, "allow_loss", help="publish even if other patches lose classes")
    add_cluster_options(parser)


def remove_patches(args: argparse.Namespace) -> int:
    from splusdist.cli.progress import ProgressBars
    from splusdist.pipeline.driver import execute_run
    from splusdist.pipeline.preparation import prepare_removal

    start_time = time.monotonic()
    settings = load_settings(until="measure", **get_setting_values(args))
    prepared = prepare_removal(args.out, args.field, args.patch, settings)
    if args.dry_run:
        print("\n".join(prepared.plan.notes))
        return exit_status.SUCCESS
    with ProgressBars() as progress:
        outcome = execute_run(prepared, progress)
    print_outcome(outcome, args.out, start_time)
    return exit_status.SUCCESS
