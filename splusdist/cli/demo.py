"""`splusdist demo`: the pipeline on simulated fields."""

import argparse
import sys

from splusdist.cli.fork_server import prestart_fork_server
from splusdist.core.errors import InputError

FIELD_COUNT = 2
FIELD_SIZE_PX = 1024
GALAXIES_PER_FIELD = 36
STARS_PER_FIELD = 40
IMAGE_DIRECTORY = "simulated"


def configure_parser(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        f"Simulate two small fields in OUT/{IMAGE_DIRECTORY}, and catalogue them in OUT."
    )
    parser.set_defaults(handler=run_demo)
    parser.add_argument("-o", "--out", default="splusdist-demo", help="(default: %(default)s)")


def run_demo(args: argparse.Namespace) -> int:
    prestart_fork_server(scheduler=None, preload_models=True)
    from splusdist.cli.run import run_and_report
    from splusdist.core.settings import Settings
    from splusdist.simulation.fields import TRUTH_FILE, ZERO_POINTS_FILE, simulate_fields
    from splusdist.storage.lock import acquire_write_lock, validate_output_directory
    from splusdist.stores.run.paths import PATCHES

    output_directory = validate_output_directory(args.out)
    if output_directory.exists(PATCHES) and not output_directory.exists(IMAGE_DIRECTORY):
        raise InputError(f"{args.out} contains a run on other images: choose a new directory")
    image_directory = output_directory / IMAGE_DIRECTORY
    image_url = image_directory.get_url()
    with acquire_write_lock(output_directory):
        if not image_directory.exists(TRUTH_FILE):
            print(
                f"Simulating {FIELD_COUNT} fields of {GALAXIES_PER_FIELD} galaxies each",
                file=sys.stderr,
            )
            simulate_fields(
                image_url, FIELD_COUNT, FIELD_SIZE_PX, GALAXIES_PER_FIELD, STARS_PER_FIELD
            )
    settings = Settings(zero_points=image_directory.get_url(ZERO_POINTS_FILE))
    return run_and_report([image_url], args.out, settings)
