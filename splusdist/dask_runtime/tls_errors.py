"""A workaround for CPython issue 148594, with which one broken TLS connection closes others.

After a broken pipe, `ssl` leaves the error in OpenSSL's queue for the thread, and raises it again
on the next connection that has nothing to read. A scheduler can then drop its client whenever a
worker joins or dies.
"""

import ssl
from contextlib import suppress
from typing import Any

from tornado.iostream import IOStream, SSLIOStream


def isolate_tls_errors() -> None:
    """Clear OpenSSL's error queue whenever Tornado closes a TLS stream, as it does on any error."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)

    def close_stream(self: SSLIOStream, exc_info: Any = False) -> None:
        with suppress(ssl.SSLError):  # `ssl` has no ERR_clear_error, but this failure calls it
            context.set_ciphers("no-such-cipher")
        IOStream.close(self, exc_info)

    SSLIOStream.close = close_stream  # type: ignore[method-assign, assignment]
