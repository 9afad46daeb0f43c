"""A real Slurm of one node on loopback, with one fake GPU: python one_node_slurm.py

It prints the path of its configuration, for SLURM_CONF, and runs until its input is closed.
"""

import getpass
import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

CONFIGURATION = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={directory}/munge.socket
StateSaveLocation={directory}/state
SlurmdSpoolDir={directory}/spool
SlurmctldPidFile={directory}/slurmctld.pid
SlurmdPidFile={directory}/slurmd.pid
SlurmctldLogFile={directory}/slurmctld.log
SlurmdLogFile={directory}/slurmd.log
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=2
SlurmdParameters=config_overrides
MpiDefault=none
MailProg=/bin/true
KillWait=5
MinJobAge=3600
GresTypes=gpu
NodeName={host} NodeAddr=127.0.0.1 CPUs=8 RealMemory=64000 Gres=gpu:1
PartitionName=all Nodes=ALL Default=YES
"""


def find_free_ports(port_count):
    with ExitStack() as stack:
        servers = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(port_count)
        ]
        return [server.getsockname()[1] for server in servers]


def read_command_output(*arguments):
    return subprocess.run(arguments, capture_output=True, text=True).stdout.strip()


def wait_until(condition):
    for _ in range(600):
        if condition():
            return
        time.sleep(0.2)
    raise TimeoutError("Slurm did not reach the expected state within 120 s")


def run_slurm(stack):
    def start_daemon(*arguments):
        log = stack.enter_context((directory / f"{arguments[0]}.out").open("w"))
        daemon = stack.enter_context(subprocess.Popen(arguments, stdout=log, stderr=log))
        stack.callback(daemon.terminate)

    directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slurm-")))
    directory.chmod(0o755)  # munged requires a world-accessible socket path
    for name in ("state", "spool"):
        (directory / name).mkdir()
    values = {"host": socket.gethostname().split(".")[0], "user": getpass.getuser()}
    (directory / "slurm.conf").write_text(
        CONFIGURATION.format(directory=directory, ports=find_free_ports(2), **values)
    )
    (directory / "gres.conf").write_text("Name=gpu File=/dev/null\n")
    (directory / "munge.key").touch(0o600)
    (directory / "munge.key").write_bytes(os.urandom(128))
    os.environ["SLURM_CONF"] = str(directory / "slurm.conf")

    file_options = [
        f"--{name}-file={directory}/munge.{name}" for name in ("key", "pid", "seed", "log")
    ]
    start_daemon("munged", "--foreground", f"--socket={directory}/munge.socket", *file_options)
    wait_until((directory / "munge.socket").exists)
    start_daemon("slurmctld", "-D")
    start_daemon("slurmd", "-D")
    wait_until(lambda: read_command_output("sinfo", "--noheader", "--format=%T") == "idle")
    print(directory / "slurm.conf", flush=True)
    sys.stdin.read()
    read_command_output("scancel", "--me")
    wait_until(lambda: not read_command_output("squeue", "--noheader"))


if __name__ == "__main__":
    with ExitStack() as stack:
        run_slurm(stack)
