"""Exit statuses of all commands."""

SUCCESS = 0
PARTIAL_FAILURE = 1  # some fields or files failed
FAILURE = 2  # also argparse's status for a usage error
INTERRUPTED = 130  # 128 + SIGINT
