"""A proxy on the loopback address that gives moto the faults of the real S3."""

import re
import threading
from contextlib import closing
from dataclasses import dataclass
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

from tests.infrastructure import LOOPBACK

_HOP_HEADERS = {"connection", "expect", "transfer-encoding"}


@dataclass(frozen=True)
class S3Request:
    method: str
    bucket: str
    key: str
    query: dict
    region: str  # that it was signed for


class S3Gateway(ThreadingHTTPServer):
    """Stands before moto, to do what moto does not: fail, delay, forbid and redirect. It also counts.

    `rule` gives None for a request that may pass, or a status, an error code and headers.
    """

    daemon_threads = True

    def __init__(self, moto_url):
        super().__init__((LOOPBACK, 0), _Forwarder)
        self.url = f"http://{LOOPBACK}:{self.server_port}"
        self.moto = moto_url.removeprefix("http://")
        self.reset()

    def reset(self):
        self.rule = lambda request: None
        self.requests = []
        self.bytes_sent = 0

    def __enter__(self):
        threading.Thread(target=self.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, address):
        """A client may hang up at any time."""


class _Forwarder(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def forward(self):
        url, body = urlsplit(self.path), self._body()
        bucket, _, key = unquote(url.path).lstrip("/").partition("/")
        scope = re.search(r"/\d{8}/([\w-]+)/s3/", self.headers.get("Authorization", ""))
        query = dict(parse_qsl(url.query, keep_blank_values=True))
        request = S3Request(self.command, bucket, key, query, scope[1] if scope else "")
        self.server.requests.append(request)
        if refusal := self.server.rule(request):
            status, code, headers = refusal
            content = f"<Error><Code>{code}</Code><Message>The gateway says {code}.</Message></Error>".encode()
            self._answer(status, [*headers.items(), ("Content-Length", len(content))], content)
            return
        headers = {name: value for name, value in self.headers.items() if name.lower() not in _HOP_HEADERS}
        with closing(HTTPConnection(self.server.moto)) as moto:
            moto.request(self.command, self.path, body, headers)
            response = moto.getresponse()
            kept = [pair for pair in response.getheaders() if pair[0].lower() not in _HOP_HEADERS]
            self._answer(response.status, kept, response.read())

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = forward

    def _body(self):
        if "chunked" not in self.headers.get("Transfer-Encoding", ""):
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        chunks = []
        while size := int(self.rfile.readline(), 16):
            chunks.append(self.rfile.read(size + 2)[:-2])
        self.rfile.readline()
        return b"".join(chunks)

    def _answer(self, status, headers, content):
        self.send_response_only(status)
        for name, value in headers:
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.server.bytes_sent += len(content)
            self.wfile.write(content)
