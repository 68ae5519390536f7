"""Mounts the pages and the API in a host application."""

import io
from collections.abc import Callable
from functools import partial

from flask import Flask, request
from werkzeug.exceptions import HTTPException
from werkzeug.middleware.dispatcher import DispatcherMiddleware

from engine_ext.core.errors import InvalidInput
from engine_ext.engine import Engine
from engine_ext.web.accounts import Accounts, User
from engine_ext.web.app import MAX_LOG_BYTES, announce_setup, build_app, keep_worker_running
from engine_ext.web.context import HostLogin

Identify = Callable[[], User | None]


class EngineExt:
    """The Flask extension.

    It mounts an application of its own, `.app`, at `.url_prefix`, which leaves the host's login,
    CSRF protection and error handlers alone. With `identify`, the host says who a request's user
    is, and anonymous visitors are sent to `login_url`. With `worker=False`, timers and jobs wait
    for `engine.run_due()` or for `engine-ext worker`.
    """

    app: Flask

    def __init__(
        self,
        app: Flask | None = None,
        *,
        engine: Engine | None = None,
        url_prefix: str = "/processes",
        identify: Identify | None = None,
        login_url: str | None = None,
        worker: bool = True,
        max_log_bytes: int = MAX_LOG_BYTES,
    ) -> None:
        self.engine = engine
        self.url_prefix = _clean_prefix(url_prefix)
        self._identify = identify
        self._login_url = login_url
        self._worker = worker
        self._max_log_bytes = max_log_bytes
        if app is not None:
            self.init_app(app)

    def init_app(
        self, app: Flask, *, engine: Engine | None = None, url_prefix: str | None = None
    ) -> None:
        self.engine = engine = engine or self.engine
        if engine is None:
            raise InvalidInput("Pass engine=Engine(…) to EngineExt or to init_app.")
        if url_prefix is not None:
            self.url_prefix = _clean_prefix(url_prefix)
        host_login = None
        if self._identify:
            identify = partial(_ask_host, app, self.url_prefix, self._identify)
            host_login = HostLogin(identify, self._login_url)
        self.app = build_app(engine, host_login, self._max_log_bytes)
        mounted = DispatcherMiddleware(app.wsgi_app, {self.url_prefix: self.app})
        app.wsgi_app = mounted  # type: ignore[method-assign]
        app.extensions["engine_ext"] = self
        self.accounts: Accounts = self.app.extensions["engine_ext"].accounts
        announce_setup(self.app, self.url_prefix)
        if self._worker:
            keep_worker_running(engine, app, self.app)


def _clean_prefix(prefix: str) -> str:
    if not prefix.strip("/"):
        raise InvalidInput(
            "The prefix needs a path, such as '/processes'. To serve at the root, use create_app."
        )
    return "/" + prefix.strip("/")


def _ask_host(host: Flask, prefix: str, identify: Identify) -> User | None:
    """Calls `identify` as a view of the host would be called, so its session and `g` are there."""
    environ = request.environ | {
        "SCRIPT_NAME": request.environ["SCRIPT_NAME"].removesuffix(prefix),
        "PATH_INFO": prefix + request.environ["PATH_INFO"],
        # The body is ours to read, and ours to check for CSRF.
        "REQUEST_METHOD": "GET",
        "CONTENT_LENGTH": "0",
        "wsgi.input": io.BytesIO(),
    }
    with host.request_context(environ):
        try:
            turned_away = host.preprocess_request() is not None
        except HTTPException:
            turned_away = True
        return None if turned_away else identify()
