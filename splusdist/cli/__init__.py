"""The command line: argument parsing and terminal output.

Each module named in `main.COMMANDS` defines `configure_parser(parser)`, which adds the command's
options and sets its `handler`. Handlers import numerical libraries locally, so that `--help` and
usage errors do not load them.
"""
