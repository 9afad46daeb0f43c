"""Starting the fork server early, so that it imports the workers' libraries during our imports."""

import os
from collections.abc import Sequence

from splusdist.stores.run.paths import MANIFEST


def prestart_fork_server(
    scheduler: str | None,
    *,
    preload_models: bool = False,
    preload_modules: Sequence[str] = (),
    output_url: str | None = None,
) -> None:
    """Start the fork server if the command is certain to need local workers.

    Call this before importing numerical libraries. If it starts nothing and workers turn out to be
    needed, the local cluster starts the server itself.

    Parameters
    ----------
    scheduler
        The address of an external cluster, which makes local workers unnecessary.
    preload_models
        Whether the server imports torch, for inference.
    preload_modules
        Additional modules that the server imports.
    output_url
        The output directory of a run. If it has a published version, no work may be pending.
    """
    if scheduler or (output_url and os.path.exists(f"{output_url}/{MANIFEST}")):
        return
    from splusdist.dask_runtime.forking import start_fork_server

    start_fork_server(*preload_modules, models=preload_models)
