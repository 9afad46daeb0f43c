"""Run a splusdist command on Slurm: launch.py cluster.toml splusdist run fields/ -o OUT

A scheduler starts here, under TLS with a key made for this launch. Worker jobs are replaced as
they end, and cancelled when the command does.
"""

import argparse
import asyncio
import logging
import signal
import socket
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

import dask
from distributed import Scheduler, Security
from fleet import (
    DASHBOARD_ADDRESS,
    NEW_KEY_SCRIPT,
    WITH_KEY_SCRIPT,
    ClusterConfig,
    JobPool,
    extract_slurm_error,
    maintain_pools,
    print_message,
)
from pydantic import ValidationError

from splusdist.dask_runtime.start import LOCAL_CLUSTER_CONFIG

POLL_INTERVAL_SECONDS = 15  # between calls of squeue
# The scheduler runs in this process, so it needs the settings that worker.env exports for it.
SCHEDULER_CONFIG = {
    name: value
    for name, value in LOCAL_CLUSTER_CONFIG.items()
    if name.startswith("distributed.admin.") or name.endswith(("preload", "memory-manager.start"))
}


async def run_on_slurm(cluster: ClusterConfig, command: list[str], key_path: Path) -> int:
    """Run `command` with a scheduler and worker jobs, and return its exit status."""
    pools = [JobPool(kind, cluster, key_path) for kind in ("cpu", "gpu") if getattr(cluster, kind)]
    stop_event = asyncio.Event()
    for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(signal_number) != signal.SIG_IGN:  # as nohup leaves SIGHUP
            asyncio.get_running_loop().add_signal_handler(signal_number, stop_event.set)
    async with Scheduler(
        host=None if cluster.interface else cluster.host or socket.gethostname(),
        interface=cluster.interface,
        port=0,
        protocol="tls",
        security=Security(True, tls_ca_file=str(key_path), tls_scheduler_cert=str(key_path)),
        dashboard=True,
        dashboard_address=DASHBOARD_ADDRESS,
        plugins=pools,
        allowed_failures=10,  # jobs end together, and a task may pass through several as they do
    ) as scheduler:
        try:
            for pool in pools:
                await pool.submit_missing_jobs(scheduler.address, set())
            print_message(
                f"the scheduler is at {scheduler.address}, and the logs are in {key_path.parent}"
            )
            arguments = [WITH_KEY_SCRIPT, key_path, *command, "--scheduler", scheduler.address]
            # In a separate process group, so that it receives Ctrl-C only once, from here.
            process = await asyncio.create_subprocess_exec(*arguments, process_group=0)
            exit_task = asyncio.create_task(process.wait())
            exit_task.add_done_callback(lambda _: stop_event.set())
            stop_task = asyncio.create_task(stop_event.wait())
            try:
                while not (await asyncio.wait([stop_task], timeout=POLL_INTERVAL_SECONDS))[0]:
                    await maintain_pools(pools, scheduler.address)
            finally:
                if process.returncode is None:
                    process.send_signal(signal.SIGINT)
                status = await exit_task
            return status if status >= 0 else 128 - status
        finally:
            for job in [job for pool in pools for job in pool.jobs]:
                await job.close()


def main() -> int:
    """Parse the arguments, create a temporary TLS key, and run the command."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cluster", type=Path, help="a file like cluster.toml")
    parser.add_argument("command", nargs=argparse.REMAINDER, help="--scheduler is appended to it")
    args = parser.parse_args()
    if not args.command:
        parser.error("specify a command, such as: splusdist run fields/ -o OUT")
    try:
        cluster = ClusterConfig(**tomllib.loads(args.cluster.read_text("utf-8-sig")))
    except ValidationError as error:
        messages = [
            f"{'.'.join(map(str, detail['loc']))}: {detail['msg']}" for detail in error.errors()
        ]
        parser.error(f"{args.cluster}: {'; '.join(messages)}")
    except (OSError, ValueError) as error:
        parser.error(f"cannot read {args.cluster}: {error}")

    logging.getLogger("distributed").setLevel(
        logging.CRITICAL
    )  # it logs each job's end as an error
    dask.config.set(SCHEDULER_CONFIG)
    key_path = Path(tempfile.mkdtemp(prefix="splusdist-slurm-", dir=Path.cwd())) / "cluster.pem"
    try:
        subprocess.run([NEW_KEY_SCRIPT, key_path], check=True)
        return asyncio.run(run_on_slurm(cluster, args.command, key_path))
    except (OSError, RuntimeError, subprocess.CalledProcessError) as error:
        print_message(extract_slurm_error(error))
        return 2
    finally:
        key_path.unlink(missing_ok=True)
        if not any(key_path.parent.iterdir()):
            key_path.parent.rmdir()


if __name__ == "__main__":
    sys.exit(main())
