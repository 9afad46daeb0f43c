"""A loopback proxy in front of SeaweedFS that simulates Amazon's policies and write conflicts."""

import threading
from collections import Counter
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qs, unquote, urlsplit

import pytest
from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from tests.s3 import ACCESS_KEY, SECRET_KEY, clear_clients


class ProxyRequest(NamedTuple):
    method: str
    resource: str  # BUCKET/KEY, BUCKET/PREFIX of a listing, or BUCKET alone
    is_signed: bool


class S3Proxy(ThreadingHTTPServer):
    """An HTTP proxy whose attributes configure its behaviour, and can be changed while it runs."""

    request_queue_size = 128

    def __init__(self, upstream_endpoint):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.upstream_endpoint = upstream_endpoint
        endpoint = f"http://127.0.0.1:{self.server_port}"
        self.environment = {"AWS_ENDPOINT_URL": endpoint, "AWS_ENDPOINT_URL_S3": endpoint}
        self.allowed_prefixes = None  # the IAM policy for signed requests; None allows everything
        self.public_prefixes = ()  # readable by unsigned requests
        self.conflicts_per_key = 0  # 409 responses before a conditional write is forwarded
        self.is_disconnected = False
        self.conflict_counts = Counter()
        self.requests = []

    def is_allowed(self, request):
        if not request.is_signed:
            is_read = request.method in ("GET", "HEAD")
            return is_read and request.resource.startswith(self.public_prefixes)
        return self.allowed_prefixes is None or request.resource.startswith(self.allowed_prefixes)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle_request(self):
        proxy, url = self.server, urlsplit(self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        query, resource = parse_qs(url.query), unquote(url.path).strip("/")
        if is_listing := "list-type" in query:
            resource += "/" + query.get("prefix", [""])[0]
        request = ProxyRequest(self.command, resource, "Authorization" in self.headers)
        proxy.requests.append(request)
        if proxy.is_disconnected:
            self.close_connection = True
        elif not proxy.is_allowed(request):
            self.send_s3_error(403, "AccessDenied")
        elif (
            self.command == "PUT"
            and "If-None-Match" in self.headers
            and proxy.conflict_counts[resource] < proxy.conflicts_per_key
        ):
            proxy.conflict_counts[resource] += 1
            self.send_s3_error(409, "ConditionalRequestConflict")
        else:
            status, headers, content = self.forward_request(body, request.is_signed)
            if status == 404 and request.is_signed and proxy.allowed_prefixes and not is_listing:
                self.send_s3_error(403, "AccessDenied")  # as without s3:ListBucket on the bucket
            else:
                self.send_content(status, headers, content)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = handle_request

    def forward_request(self, body, is_signed):
        endpoint, headers = self.server.upstream_endpoint, dict(self.headers)
        if not is_signed:  # SeaweedFS is configured without an anonymous identity
            range_headers = {
                name: value for name, value in headers.items() if name.lower() == "range"
            }
            signed_request = AWSRequest(self.command, endpoint + self.path, range_headers)
            S3SigV4Auth(Credentials(ACCESS_KEY, SECRET_KEY), "s3", "us-east-1").add_auth(
                signed_request
            )
            headers = dict(signed_request.headers)
        with closing(HTTPConnection(urlsplit(endpoint).netloc)) as connection:
            connection.request(self.command, self.path, body, headers)
            response = connection.getresponse()
            return response.status, dict(response.getheaders()), response.read()

    def send_s3_error(self, status, code):
        content = f"<Error><Code>{code}</Code><Message>{code}</Message></Error>".encode()
        self.send_content(status, {}, content)

    def send_content(self, status, headers, content):
        self.send_response_only(status)
        headers.pop("Transfer-Encoding", None)
        for name, value in ({"Content-Length": len(content)} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)


@contextmanager
def serve_proxy(upstream_endpoint):
    with S3Proxy(upstream_endpoint) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        try:
            yield proxy
        finally:
            proxy.shutdown()


@pytest.fixture
def s3_proxy(s3_server, bucket, monkeypatch):
    """A proxy through which this process accesses `bucket`."""
    with serve_proxy(s3_server.endpoint) as proxy:
        for name, value in proxy.environment.items():
            monkeypatch.setenv(name, value)
        clear_clients()
        yield proxy
