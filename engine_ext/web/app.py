"""The Flask application that holds the pages and the API."""

import logging
import os
from typing import Any

from flask import Flask

from engine_ext.core.errors import EngineError, Unavailable
from engine_ext.engine import Engine
from engine_ext.web import access, api, browser, errors, pages
from engine_ext.web.accounts import Accounts
from engine_ext.web.context import HostLogin, Site, engine

logger = logging.getLogger(__name__)

MAX_LOG_BYTES = 2**30


def create_app(
    engine: Engine | str | os.PathLike[str],
    *,
    worker: bool = True,
    max_log_bytes: int = MAX_LOG_BYTES,
) -> Flask:
    """A stand-alone WSGI application, for an engine or for the location of a database."""
    if not isinstance(engine, Engine):
        engine = Engine(engine)
    app = build_app(engine, None, max_log_bytes)
    announce_setup(app, "")
    if worker:
        keep_worker_running(engine, app)
    return app


def build_app(
    engine: Engine, host_login: HostLogin | None = None, max_log_bytes: int = MAX_LOG_BYTES
) -> Flask:
    accounts = Accounts(engine)
    app = Flask("engine_ext.web", static_folder=None, template_folder=None)
    app.static_url_path = "/static"  # Bootstrap-Flask builds its own on it
    app.extensions["engine_ext"] = Site(engine, accounts, host_login, max_log_bytes)
    app.secret_key = accounts.signing_key()
    app.json.sort_keys = False  # type: ignore[attr-defined]
    for part in (access, browser, errors, api, pages):
        part.register(app)
    app.add_url_rule("/health", view_func=health)
    return app


def setup_path(app: Flask, *, always: bool = False) -> str | None:
    """Where the administrator is made, if none can log in yet."""
    site: Site = app.extensions["engine_ext"]
    if site.host_login or not (always or site.accounts.needs_setup()):
        return None
    return f"/setup?code={site.accounts.new_setup_code()}"


def announce_setup(app: Flask, prefix: str) -> None:
    if path := setup_path(app):
        logger.warning("To make the first administrator, open %s%s on this server.", prefix, path)


def keep_worker_running(engine: Engine, *apps: Flask) -> None:
    engine.start_worker()
    for app in apps:  # a server that forks, such as gunicorn --preload, leaves threads behind
        app.before_request(engine.start_worker)


@access.public
def health() -> tuple[dict[str, Any], int]:
    """503 while this node cannot reach its database, or is stuck. It shows no names."""
    try:
        found = engine.health()
    except EngineError as error:
        raise Unavailable(str(error)) from error
    answer: dict[str, Any] = {"status": found.status}
    if found.overdue:
        answer["overdue_since"] = min(each.since for each in found.overdue).isoformat()
    return answer, 503 if found.status == "stuck" else 200
