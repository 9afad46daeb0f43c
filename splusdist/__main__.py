"""`python -m splusdist`."""

import sys

from splusdist.cli.main import program

if __name__ == "__main__":
    sys.exit(program())
