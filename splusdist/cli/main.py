"""The `splusdist` command: dispatches to a subcommand and reports an error in one line."""

import argparse
import gc
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from importlib import import_module

from splusdist import __version__
from splusdist.cli import exit_status
from splusdist.cli.parser import CommandParser
from splusdist.core.errors import SplusdistError

# The summary of each command, by the name of its module in this package, in the order of --help.
COMMANDS = {
    "run": "process FITS fields into a catalogue and an index",
    "remove": "publish a version without some fields or patches",
    "status": "show which fields are complete, and which failed and why",
    "verify": "find missing or modified output files",
    "query": "run SQL or a cone search over a catalogue",
    "rejected": "list the detections that got no catalogue row, with the reasons",
    "match": "cross-match a table with a catalogue by position",
    "derive": "compute absolute magnitudes, sizes and stellar masses from your redshifts",
    "stamps": "save FITS stamps or colour images of galaxies",
    "report": "write an HTML page of charts, galleries and checks",
    "release": "write a frozen, citable copy of a catalogue",
    "explore": "browse a run, find similar galaxies and vote, in a web page",
    "similar": "find the galaxies most similar to one or more examples",
    "neighbours": "list every galaxy's neighbours, and score its novelty",
    "index": "build or extend an index of any embeddings",
    "train": "train a classifier or an encoder",
    "classify": "classify colour images or FITS stamps",
    "jellyfish": "find and analyse ram-pressure stripped galaxies",
    "completeness": "inject galaxies into a run's pixels, and measure the detected fraction",
    "benchmark": "measure a cluster, and project the cost of the whole survey",
    "simulate": "write simulated fields and their ground truth",
    "demo": "simulate two small fields and run the pipeline on them",
}
LOG_FORMAT = "%(asctime)s %(levelname)s %(name)s: %(message)s"
INTERRUPT_RESEND_DELAY_SECONDS = 0.05


def build_parser() -> CommandParser:
    """Build the root parser. A command's module is imported when that command is parsed."""
    parser = CommandParser(
        prog="splusdist",
        description="From S-PLUS fields to a galaxy morphology catalogue and a similarity index.",
    )
    parser.set_defaults(verbose=False)
    parser.add_argument("--version", action="version", version=f"splusdist {__version__}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for command, summary in COMMANDS.items():
        subparsers.add_parser(command, help=summary, configure=partial(_configure_command, command))
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command in `argv` (default: `sys.argv[1:]`) and return its exit status."""
    return _run_command(build_parser().parse_args(argv))


def program() -> int:
    """Run as the process's entry point, where Ctrl-C is never lost and prints no traceback."""
    sys.unraisablehook = _resend_interrupt
    try:
        with _suspend_garbage_collection():
            args = build_parser().parse_args()
        return _run_command(args)
    except KeyboardInterrupt:
        return _report_interrupt()
    finally:
        signal.signal(signal.SIGINT, signal.SIG_DFL)


def _configure_command(command: str, parser: argparse.ArgumentParser) -> None:
    import_module(f"splusdist.cli.{command}").configure_parser(parser)


def _run_command(args: argparse.Namespace) -> int:
    """Call `args.handler`, and convert an expected exception to a message and an exit status."""
    try:
        with _log_verbosely() if args.verbose else nullcontext():
            return args.handler(args)
    except BrokenPipeError:  # as after `| head`
        return exit_status.SUCCESS
    except (SplusdistError, OSError) as error:
        print(f"splusdist: error: {error}", file=sys.stderr)
        return exit_status.FAILURE
    except KeyboardInterrupt:
        return _report_interrupt()


def _report_interrupt() -> int:
    print("splusdist: interrupted", file=sys.stderr)
    return exit_status.INTERRUPTED


@contextmanager
def _log_verbosely() -> Iterator[None]:
    """Write the package's log, and the traceback of an expected error, to stderr."""
    import logging

    logger = logging.getLogger("splusdist")
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(logging.Formatter(LOG_FORMAT))
    previous_level = logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.DEBUG)
    try:
        logger.debug("splusdist %s on Python %s", __version__, sys.version)
        yield
    except (SplusdistError, OSError):
        logger.debug("The command failed", exc_info=True)
        raise
    finally:
        logger.removeHandler(handler)
        logger.setLevel(previous_level)


@contextmanager
def _suspend_garbage_collection() -> Iterator[None]:
    """Disable the collector, and exclude the objects created so far from later collections.

    Parsing imports pydantic. Traversing its objects, during the import and again at exit, would
    take a third of the time of `splusdist run --help`.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _resend_interrupt(unraisable: "sys.UnraisableHookArgs") -> None:
    """Resend SIGINT if Python discarded a KeyboardInterrupt in a finaliser or weakref callback."""
    if unraisable.exc_type is KeyboardInterrupt:
        kill_arguments = threading.main_thread().ident, signal.SIGINT
        threading.Timer(INTERRUPT_RESEND_DELAY_SECONDS, signal.pthread_kill, kill_arguments).start()
    else:
        sys.__unraisablehook__(unraisable)
