"""A preload that keeps a Dask scheduler's memory and CPU time flat over thousands of patches.

Dask has no setting for these, so this is the one place that changes its internals. It applies to
the local cluster, and to a scheduler that is started with `deploy/worker.env`. The tests of the
local cluster fail if Dask changes them. It also installs the workaround in `tls_errors`.
"""

from collections import deque
from typing import Any

from distributed import Scheduler

from splusdist.dask_runtime.tls_errors import isolate_tls_errors

SLOW_INTERVAL_SECONDS = 10  # between a worker's heartbeats


def dask_setup(scheduler: Scheduler) -> None:
    """Adjust `scheduler`. Dask calls a preload's function by this name."""
    isolate_tls_errors()

    # Both keep every finished task group, and the spans iterate over them for each new one.
    del scheduler.extensions["spans"]
    scheduler.computations = deque(maxlen=0)

    def handle_heartbeat(*, extensions: dict[str, Any], **report: Any) -> dict[str, Any]:
        """Lengthen the interval: a worker's death is detected sooner, from its connection."""
        extensions.pop("spans", None)
        response = scheduler.heartbeat_worker(extensions=extensions, **report)
        interval = max(response.get("heartbeat-interval", 0), SLOW_INTERVAL_SECONDS)
        return response | {"heartbeat-interval": interval}

    scheduler.handlers["heartbeat_worker"] = handle_heartbeat
