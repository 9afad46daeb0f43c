import asyncio
import shutil
import socket
import ssl
import subprocess
from pathlib import Path

import pytest
from distributed import Scheduler
from tornado.iostream import IOStream, SSLIOStream, StreamClosedError

NEW_KEY_SCRIPT = Path(__file__).parents[2] / "deploy/new-key.sh"


async def connect_tls_streams(key_path):
    server_context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    server_context.load_cert_chain(key_path)
    client_context = ssl.create_default_context(cafile=key_path)
    client_context.check_hostname = False
    server, client = map(IOStream, socket.socketpair())
    return await asyncio.gather(
        server.start_tls(True, server_context), client.start_tls(False, client_context)
    )


@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl is not installed")
def test_broken_pipe_leaves_other_connections_of_a_scheduler_open(tmp_path, monkeypatch):
    assert "close" not in vars(SSLIOStream) or SSLIOStream.close.__name__ == "close_stream"
    monkeypatch.setattr(SSLIOStream, "close", IOStream.close)  # an earlier test may have patched it
    subprocess.run([NEW_KEY_SCRIPT, key_path := tmp_path / "cluster.pem"], check=True)

    async def read_after_broken_pipe():
        async with Scheduler(
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            preload="splusdist.dask_runtime.lean_scheduler",
        ):
            reader, writer = await connect_tls_streams(key_path)
            broken_stream, peer = await connect_tls_streams(key_path)
            peer.close()
            with pytest.raises(StreamClosedError):
                await broken_stream.write(b"lost")
            message = reader.read_bytes(5)
            await writer.write(b"alive")
            assert await message == b"alive"
            reader.close()
            writer.close()

    asyncio.run(read_after_broken_pipe())
