"""The HTTP server, which listens only on loopback."""

import socket
import sys
from pathlib import Path

import uvicorn

from splusdist.core.errors import InputError
from splusdist.explore.app import create_app

LOOPBACK_ADDRESS = "127.0.0.1"


def serve_explorer(url: str, port: int, votes_path: Path | None) -> None:
    """Print the server's URL, and serve the run at `url` until interrupted.

    Port 0 selects a free port. `votes_path` is as in `create_app`.
    """
    try:
        listener = socket.create_server((LOOPBACK_ADDRESS, port))
    except (OSError, OverflowError) as error:
        raise InputError(f"cannot listen on port {port} ({error}): choose another --port") from None
    with listener:
        # asyncio sets this only on sockets that it creates; without it small responses wait 40 ms.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        app = create_app(url, votes_path)
        print(
            f"Votes are stored in {app.state.vote_log.path}. Ctrl-C stops the server.",
            file=sys.stderr,
        )
        print(f"http://{LOOPBACK_ADDRESS}:{listener.getsockname()[1]}/", flush=True)
        config = uvicorn.Config(app, log_level="warning", ws="none", proxy_headers=False)
        uvicorn.Server(config).run([listener])
