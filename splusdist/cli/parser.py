"""An argument parser that builds a command's options only when that command is invoked."""

import argparse
from collections.abc import Callable
from typing import Any


class CommandParser(argparse.ArgumentParser):
    """A parser that accepts `--verbose`, and calls `configure(parser)` before it first parses.

    Options that are settings import pydantic, which `splusdist --help` does not need.
    """

    def __init__(
        self, configure: Callable[[argparse.ArgumentParser], None] | None = None, **options: Any
    ) -> None:
        super().__init__(**options)
        self._configure = configure
        self.add_argument(
            "--verbose",
            action="store_true",
            default=argparse.SUPPRESS,  # a subcommand's default would overwrite the parent's value
            help="print debug messages, and the traceback of an error, on stderr",
        )

    def ensure_configured(self) -> None:
        """Add the command's options unless they were added already."""
        configure, self._configure = self._configure, None
        if configure:
            configure(self)

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        self.ensure_configured()
        return super().parse_known_args(args, namespace)
