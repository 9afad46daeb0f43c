"""Middleware that prevents other sites open in the same browser from reading data or voting."""

import re

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

# Any port is accepted, because an SSH tunnel may use a different one than the server.
_LOOPBACK_HOST_PATTERN = re.compile(r"(localhost|127\.0\.0\.1|\[::1\])(:\d+)?", re.IGNORECASE)
_SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class SameOriginMiddleware:
    """Rejects cross-origin and non-loopback requests with 403, and adds security headers."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(_SECURITY_HEADERS)
                headers.setdefault("Cache-Control", "no-cache")
            await send(message)

        reason = _get_rejection_reason(scope) if scope["type"] == "http" else None
        app = PlainTextResponse(reason, 403) if reason else self._app
        await app(scope, receive, send_with_headers)


def _get_rejection_reason(scope: Scope) -> str | None:
    headers = Headers(scope=scope)
    host = headers.get("host", "")
    if not _LOOPBACK_HOST_PATTERN.fullmatch(host):  # prevents DNS rebinding
        return "Open this page as localhost or 127.0.0.1."
    if scope["method"] == "GET" and scope["path"] == "/":  # the target of links; contains no data
        return None
    is_same_site = headers.get("sec-fetch-site", "none") in ("same-origin", "none")
    is_same_origin = headers.get("origin", f"http://{host}") == f"http://{host}"
    return None if is_same_site and is_same_origin else "Cross-origin requests are not allowed."
