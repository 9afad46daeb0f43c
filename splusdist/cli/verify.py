"""`splusdist verify`: a check of every output file against the manifest."""

import argparse
from contextlib import ExitStack

from splusdist.cli import exit_status
from splusdist.cli.tables import add_run_argument


def configure_parser(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Read every file of the latest version, including the cubes, and compare it with its "
        "recorded size and checksum. The exit status is 1 if any file differs."
    )
    parser.set_defaults(handler=verify_run)
    add_run_argument(parser)
    parser.add_argument(
        "--discard",
        action="store_true",
        help="delete corrupt outputs, so that repeating `splusdist run` recomputes them",
    )


def verify_run(args: argparse.Namespace) -> int:
    from rich.filesize import decimal

    from splusdist.cli.progress import ProgressBars
    from splusdist.pipeline.output.verify import verify_version
    from splusdist.pipeline.patches.outputs import discard_output
    from splusdist.storage.lock import acquire_write_lock, open_output_directory
    from splusdist.storage.retry import classify_storage_errors
    from splusdist.stores.run.published import Published

    output_directory = open_output_directory(args.out)
    with classify_storage_errors(args.out), ExitStack() as stack:
        progress = stack.enter_context(ProgressBars())
        if args.discard:
            check_lock = stack.enter_context(
                acquire_write_lock(output_directory, observer=progress)
            )
        manifest = Published(args.out).manifest
        file_count, size_bytes, problems = verify_version(output_directory, manifest, progress)
        discard_paths = {problem.discard_path for problem in problems if problem.discard_path}
        if args.discard:
            check_lock()
            for path in discard_paths:
                discard_output(output_directory, path)

    for problem in problems:
        print(f"{problem.kind}: {output_directory.get_url(problem.path)}")
    result = f"{len(problems):,} problem(s)" if problems else "all checksums match"
    print(f"Version {manifest.version}: {file_count:,} files, {decimal(size_bytes)}; {result}.")
    if not all(problem.discard_path for problem in problems):
        print("Move your own files elsewhere: other programs would read them as rows.")
    if discard_paths:
        first_step = "" if args.discard else "add --discard, then "
        print(f"To recompute them, {first_step}repeat `splusdist run` with those fields' images.")
    return exit_status.PARTIAL_FAILURE if problems else exit_status.SUCCESS
