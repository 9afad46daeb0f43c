import signal
import subprocess
import sys

import pytest

SCRIPT = """
import signal, sys, time
from splusdist.cli import demo, main

class Finalised:
    def __del__(self, kill=signal.raise_signal, number=signal.SIGINT):
        kill(number)

def run_command(args):
    {}
    return 0

signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
demo.run_demo, sys.argv[1:] = run_command, ["demo"]
sys.exit(main.program())
"""


@pytest.mark.parametrize(
    ("body", "status"),
    [("Finalised(); time.sleep(20)", 130), ("sys.instance = Finalised()", -signal.SIGINT)],
    ids=["during the command", "during exit"],
)
def test_ctrl_c_in_finaliser_stops_command_without_traceback(body, status):
    process = subprocess.run([sys.executable, "-c", SCRIPT.format(body)], capture_output=True)
    assert process.returncode == status and b"Traceback" not in process.stderr
