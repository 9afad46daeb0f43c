"""`splusdist simulate`: write simulated fields and their ground truth."""

import argparse
import shlex
from pathlib import Path

from splusdist.cli import exit_status
from splusdist.core.bands import BANDS


def configure_parser(parser: argparse.ArgumentParser) -> None:
    parser.description = "Write 12-band fields in the survey's format, with a ground-truth table."
    parser.set_defaults(handler=run_simulation)
    add_argument = parser.add_argument
    add_argument(
        "-o", "--out", required=True, help="a new directory, or an earlier simulation to replace"
    )
    add_argument("--fields", type=int, default=1, metavar="N", help="number of fields (default: 1)")
    add_argument(
        "--size", type=int, default=2048, metavar="PX", help="width, 128 to 11000 (default: 2048)"
    )
    add_argument(
        "--galaxies",
        type=int,
        metavar="N",
        help="well-separated galaxies in each field, from r = 15 to 19.2; a tenth get a companion "
        "(default: the survey's counts to r = 21; in a cluster, one every 150 pixels)",
    )
    add_argument(
        "--stars",
        type=int,
        metavar="N",
        help="stars in each field, from r = 13 to 20; a tenth get a companion (default: the "
        "survey's counts to r = 21)",
    )
    add_argument(
        "--seed", type=int, default=0, help="the same seed produces the same pixels (default: 0)"
    )
    add_argument("--weights", action="store_true", help="also write maps of inverse sky variance")
    add_argument(
        "--bands",
        nargs="+",
        choices=BANDS,
        default=[*BANDS],
        metavar="BAND",
        help=f"write only these of {', '.join(BANDS)}; their pixels stay the same",
    )
    add_argument(
        "--ideal",
        action="store_true",
        help="a flat sky, the header's PSF everywhere, and no added companions or saturated star",
    )
    add_argument(
        "--cluster",
        action="store_true",
        help="fields around a nearby cluster, with jellyfish, contaminants, redshifts and votes",
    )


def run_simulation(args: argparse.Namespace) -> int:
    from rich.console import Console
    from rich.progress import Progress

    from splusdist.simulation.cluster import simulate_cluster
    from splusdist.simulation.fields import (
        GALAXIES_FILE,
        TRUTH_FILE,
        ZERO_POINTS_FILE,
        simulate_fields,
    )

    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
        task_id = progress.add_task("Simulating", total=args.fields * len(set(args.bands)))
        (simulate_cluster if args.cluster else simulate_fields)(
            args.out,
            args.fields,
            args.size,
            args.galaxies,
            args.stars,
            args.seed,
            args.weights,
            on_band=lambda: progress.advance(task_id),
            bands=args.bands,
            ideal=args.ideal,
        )
    output_directory = Path(args.out)
    next_command = ["splusdist", "run", str(output_directory)]
    next_command += ["--zero-points", str(output_directory / ZERO_POINTS_FILE), "-o", "OUT"]
    if args.cluster:  # the simulated votes refer to the ids in this table
        next_command += ["--targets", str(output_directory / GALAXIES_FILE)]
    print(
        f"Wrote {args.fields} field(s) of {args.size} × {args.size} pixels in {output_directory}."
    )
    print(f"The ground truth is in {output_directory / TRUTH_FILE}. Next:")
    print(f"  {shlex.join(next_command)}")
    return exit_status.SUCCESS
