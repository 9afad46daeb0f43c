"""Keeping the worker jobs that cluster.toml specifies in Slurm's queue."""

import asyncio
import shlex
import subprocess
import sys
from pathlib import Path
from typing import Self

from dask.utils import parse_bytes
from dask_jobqueue.slurm import SLURMJob
from distributed import Scheduler, SchedulerPlugin
from pydantic import BaseModel, Field, model_validator

DEPLOY_DIRECTORY = Path(__file__).resolve().parents[1]
NEW_KEY_SCRIPT, WITH_KEY_SCRIPT = DEPLOY_DIRECTORY / "new-key.sh", DEPLOY_DIRECTORY / "with-key.sh"
MAX_FAILED_ROUNDS = 3  # consecutive rounds of jobs that end before a worker registers
DASHBOARD_ADDRESS = "127.0.0.1:0"  # Dask's dashboards have no authentication


class JobConfig(BaseModel, extra="forbid", strict=True):
    """A `[cpu]` or `[gpu]` section of cluster.toml, which documents the keys."""

    jobs: int = Field(ge=0, le=1000)
    cores: int = Field(ge=1)
    memory: str
    minutes: int = Field(ge=1)
    margin: float = Field(default=5, ge=0)
    directives: list[str] = []
    prologue: list[str] = []

    @model_validator(mode="after")
    def _validate_limits(self) -> Self:
        if parse_bytes(self.memory) < 1e9:
            raise ValueError('memory is that of a whole job, such as "32GB", and at least 1 GB')
        if 2 * self.margin > self.minutes:
            raise ValueError(f"margin = {self.margin:g} exceeds half of minutes = {self.minutes}")
        return self


class ClusterConfig(BaseModel, extra="forbid", strict=True):
    """The content of cluster.toml."""

    host: str | None = None
    interface: str | None = None
    cpu: JobConfig
    gpu: JobConfig | None = None


class JobPool(SchedulerPlugin):
    """Keeps the jobs of one kind of worker in the queue."""

    def __init__(self, kind: str, cluster: ClusterConfig, key_path: Path) -> None:
        self.name, self.cluster, self.key_path = kind, cluster, key_path
        self.config: JobConfig = getattr(cluster, kind)
        self.jobs: list[SLURMJob] = []
        self.submitted_count = 0
        self.failed_start_count = 0  # consecutive jobs that ended before a worker registered
        self.registered_job_names: set[str] = set()

    @property
    def has_too_many_failures(self) -> bool:
        return self.failed_start_count >= MAX_FAILED_ROUNDS * self.config.jobs

    def add_worker(self, scheduler: Scheduler, worker: str) -> None:
        """Record the job of a worker that has registered with the scheduler."""
        self.registered_job_names.add(str(scheduler.workers[worker].name).split("-")[0])

    async def submit_missing_jobs(self, address: str, queued_job_ids: set[str]) -> None:
        """Replace the jobs that are not in `queued_job_ids`. Raises RuntimeError if all fail."""
        for job in [job for job in self.jobs if job.job_id not in queued_job_ids]:
            self.jobs.remove(job)
            self.failed_start_count = (
                0 if job.name in self.registered_job_names else self.failed_start_count + 1
            )
            print_message(f"the {self.name} job {job.job_id} has ended")
            if self.has_too_many_failures:
                log_path = self.key_path.parent / f"{job.job_name}-{job.job_id}.err"
                raise RuntimeError(f"{self.name} jobs keep ending without a worker: see {log_path}")
        while len(self.jobs) < self.config.jobs:
            self.submitted_count += 1
            self.jobs.append(job := self.create_job(address, f"{self.name}{self.submitted_count}"))
            await job.start()

    def create_job(self, address: str, name: str) -> SLURMJob:
        """Return an unsubmitted job whose workers connect to the scheduler at `address`."""
        config, is_gpu = self.config, self.name == "gpu"
        worker_count = 1 if is_gpu else config.cores
        export_prefix = "export DASK_DISTRIBUTED__WORKER__LIFETIME_"
        retirement_exports = [
            f"{export_prefix}_DURATION={60 * (config.minutes - config.margin):.0f}s",
            f"{export_prefix}_STAGGER={15 * config.margin:.0f}s",
        ]
        return SLURMJob(
            address,
            name=name,
            job_name=f"splusdist-{self.name}",
            python=shlex.join([str(WITH_KEY_SCRIPT), str(self.key_path), sys.executable]),
            worker_command="dask_cuda.cli" if is_gpu else "distributed.cli.dask_worker",
            worker_extra_args=[
                *("--resources", f"{self.name.upper()}=1"),
                *("--no-dashboard", "--dashboard-address", DASHBOARD_ADDRESS),
            ],
            cores=worker_count,
            processes=worker_count,
            job_cpu=config.cores,
            memory=config.memory,
            walltime=str(config.minutes),
            interface=self.cluster.interface,
            job_extra_directives=[
                f'--output="{self.key_path.parent}/%x-%j.err"',
                *config.directives,
            ],
            job_script_prologue=[*config.prologue, *(retirement_exports if config.margin else [])],
        )


async def maintain_pools(pools: list[JobPool], address: str) -> None:
    """Replace the jobs that have left Slurm's queue. Transient Slurm errors are only logged."""
    arguments = ["squeue", "--me", "--all", "--noheader", "--format=%A"]
    result = await asyncio.to_thread(subprocess.run, arguments, capture_output=True, text=True)
    if result.returncode:  # a busy controller must not abort a long run
        print_message(f"squeue failed: {result.stderr.strip()}")
        return
    for pool in pools:
        try:
            await pool.submit_missing_jobs(address, set(result.stdout.split()))
        except RuntimeError as error:
            if pool.has_too_many_failures:
                raise
            pool.jobs.pop()
            print_message(f"sbatch failed, and will be retried: {extract_slurm_error(error)}")


def extract_slurm_error(error: Exception) -> str:
    """Return Slurm's stderr, which ends dask-jobqueue's message for a failed call."""
    return " ".join(str(error).rpartition("stderr:")[2].split())


def print_message(text: str) -> None:
    """Write a line to stderr."""
    print(f"launch.py: {text}", file=sys.stderr, flush=True)
