"""The page's server. It listens on loopback, answers only under its secret, and changes nothing."""

from __future__ import annotations

import errno
import hmac
import logging
import re
import secrets
import threading
import time
from collections.abc import Iterable
from importlib import resources
from typing import Any
from urllib.parse import parse_qsl
from wsgiref.types import StartResponse, WSGIEnvironment

import msgspec
from waitress.server import create_server

from zrt.dashboard.history import History
from zrt.dashboard.timeline import WINDOWS
from zrt.framework import errors, interrupts
from zrt.monitor.sources import open_source

_SAMPLE_SECONDS = 0.5
_MAX_SHARE = 0.05  # of one core, for taking samples
_MAX_PAUSE_SECONDS = 5.0
_THREADS = 4
# With any port, which a tunnel may change. A page that reaches here by DNS rebinding has another.
_HOSTS = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?", re.IGNORECASE)
_TEXT, _JSON = "text/plain; charset=utf-8", "application/json"
_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_HEADERS = [
    ("Cache-Control", "no-store"),
    (
        "Content-Security-Policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    ),
    ("Referrer-Policy", "no-referrer"),
    ("X-Content-Type-Options", "nosniff"),
]


class Dashboard:
    def __init__(self, target: str | None, port: int) -> None:
        self._target = target
        self._secret = secrets.token_urlsafe(18)
        self._files = {
            file.name: (f"{_TYPES[kind]}; charset=utf-8", file.read_bytes())
            for file in (resources.files(__package__) / "page").iterdir()
            if (kind := file.name.rpartition(".")[2]) in _TYPES
        }
        self._history = History()
        self._lock = threading.Lock()
        self._problem = ""
        self._source = open_source(target, history=True)
        self._history.add(self._source.samples(), time.time())
        logging.getLogger("waitress.queue").setLevel(logging.ERROR)
        try:
            server: Any = create_server(
                self._respond,
                host="127.0.0.1",
                port=port,
                threads=_THREADS,
                max_request_body_size=1024,
            )
        except OSError as error:
            why = "is in use" if error.errno == errno.EADDRINUSE else f"is not allowed: {error}"
            raise errors.UnavailableError(f"Port {port} {why}. Leave out --port.") from None
        self._server = server
        self.address = f"http://127.0.0.1:{server.effective_port}/{self._secret}/"

    def serve(self) -> None:
        """It samples while no page is open too, so that a job which ends meanwhile is kept."""
        interrupts.start_thread("zrt-server", self._server.run)
        pause = _SAMPLE_SECONDS
        while True:
            time.sleep(pause)
            began = time.thread_time()
            self._take_samples()
            fair = (time.thread_time() - began) / _MAX_SHARE
            pause = min(max(_SAMPLE_SECONDS, fair), _MAX_PAUSE_SECONDS)

    def close(self) -> None:
        self._source.close()  # the server ends with the process

    def _take_samples(self) -> None:
        samples = []
        try:
            if self._problem:
                lost, self._source = self._source, open_source(self._target, history=True)
                lost.close()
            samples, self._problem = self._source.samples(), ""
        except errors.DeadlineExceededError:  # its master is only slow
            return
        except errors.OpError as error:
            self._problem = error.message
        with self._lock:
            self._history.add(samples, time.time())

    def _respond(self, request: WSGIEnvironment, start: StartResponse) -> Iterable[bytes]:
        status, kind, body = self._answer(request)
        headers = [("Content-Type", kind), ("Content-Length", str(len(body))), *_HEADERS]
        if status.startswith("308"):
            headers.append(("Location", f"/{self._secret}/"))
        start(status, headers)
        return [] if request["REQUEST_METHOD"] == "HEAD" else [body]

    def _answer(self, request: WSGIEnvironment) -> tuple[str, str, bytes]:
        secret, slash, name = request["PATH_INFO"].removeprefix("/").partition("/")
        is_owner = hmac.compare_digest(secret.encode(), self._secret.encode())
        if not (is_owner and _HOSTS.fullmatch(request.get("HTTP_HOST", ""))):
            return "403 Forbidden", _TEXT, b"Open the whole address that `zrt dashboard` printed.\n"
        if request["REQUEST_METHOD"] not in ("GET", "HEAD"):
            return "405 Method Not Allowed", _TEXT, b"The dashboard changes nothing.\n"
        if not slash:
            return "308 Permanent Redirect", _TEXT, b""
        query = dict(parse_qsl(request.get("QUERY_STRING", "")))
        if name == "state":
            return "200 OK", _JSON, self._state(query.get("job", ""), query.get("window", ""))
        if name == "stack":
            return "200 OK", _JSON, msgspec.json.encode(self._stack(query.get("process", "")))
        if file := self._files.get(name or "index.html"):
            return "200 OK", *file
        return "404 Not Found", _TEXT, b"There is no such page.\n"

    def _state(self, job: str, window: str) -> bytes:
        seconds = {str(one): one for one in WINDOWS}.get(window, WINDOWS[0])
        about = {"now": time.time(), "target": self._target, "problem": self._problem}
        with self._lock:
            return msgspec.json.encode(self._history.view(job, seconds) | about)

    def _stack(self, key: str) -> str:
        with self._lock:
            sample = self._history.sample(key)
        if sample is None:
            return "It is on another host. Give its cluster's target to `zrt dashboard`."
        if sample.has_ended:
            return "The process has ended."
        try:
            return self._source.stack(sample) or "It is waiting for work."
        except errors.OpError as error:
            return error.message
