"""The one gate that every request passes. A view that names no role is closed to everyone."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, TypeVar
from urllib.parse import quote, urlencode

from flask import Flask, abort, current_app, g, redirect, render_template, request, session, url_for
from flask_wtf import CSRFProtect
from msgspec import Struct
from werkzeug import Response

from engine_ext.core.errors import Conflict
from engine_ext.core.users import acting_as
from engine_ext.web import unsaved, visibility
from engine_ext.web.accounts import Role, User
from engine_ext.web.accounts.credentials import PREFIX
from engine_ext.web.context import (
    current_accounts,
    current_site,
    current_user,
    engine,
    is_api_request,
)

MAX_PUBLIC_BYTES = 64 * 2**10
MAX_BYTES = 32 * 2**20

View = TypeVar("View", bound=Callable[..., Any])


class Access(Struct, frozen=True):
    role: Role | None  # None: anyone
    takes_log: bool = False


def requires(role: Role | None, *, takes_log: bool = False) -> Callable[[View], View]:
    """Opens a view to this role and those above it. `takes_log` lifts the limit on uploads."""

    def mark(view: View) -> View:
        view.access = Access(role, takes_log)  # type: ignore[attr-defined]
        return view

    return mark


public = requires(None)


def access_of(app: Flask, endpoint: str) -> Access | None:
    if _is_static(endpoint):
        return Access(None)
    return getattr(app.view_functions[endpoint], "access", None)


def can(role: Role) -> bool:
    user = current_user()
    return user is not None and user.can(role)


def may_open(endpoint: str) -> bool:
    """For a template, so that it shows no link that would only be refused."""
    user, access = current_user(), access_of(current_app, endpoint)
    parts = next(current_app.url_map.iter_rules(endpoint)).arguments
    has_role = user and access and user.can(access.role or "viewer")
    return bool(user and has_role and visibility.may_open(user, endpoint, parts))


def can_remove(process: str) -> bool:
    """An owner may take back what was imported. Erasing any other case takes an administrator."""
    return can("administrator") or (can("owner") and not engine.erasure.has_own_cases(process))


def require_right_to_remove(process: str) -> None:
    if not can_remove(process):
        raise Conflict(f"{process!r} has cases that were not imported. Ask an administrator.")


def log_in(name: str, password: str) -> None:
    """Raises WrongPassword or Throttled."""
    secret = current_accounts().log_in(name, password, request.remote_addr or "")
    log_out()
    session["secret"] = secret
    g.user = current_accounts().session_user(secret)


def log_out() -> None:
    if "secret" in session:
        current_accounts().log_out(session["secret"])
    session.clear()


def register(app: Flask) -> None:
    # The gate checks CSRF itself, so that no body is read before its sender is known.
    app.config.update(WTF_CSRF_CHECK_DEFAULT=False, WTF_CSRF_TIME_LIMIT=None)
    CSRFProtect(app)
    app.before_request(_admit)
    app.teardown_request(lambda _: g.pop("acting", ExitStack()).close())
    app.jinja_env.globals.update(
        can=can,
        may_open=may_open,
        current_user=current_user,
        own_login=lambda: not current_site().host_login,
    )


def _admit() -> Response | None:
    request.max_content_length = MAX_PUBLIC_BYTES
    endpoint = request.endpoint
    if endpoint and (endpoint == "health" or _is_static(endpoint)):
        return None
    bearer = _bearer_token()
    user = g.user = _identify(bearer)
    if endpoint is None:
        return None  # Flask goes on to answer 404 or 405
    if (access := access_of(current_app, endpoint)) is None:
        abort(403, "This address is closed, because its view names no role.")
    if access.role and user is None:
        return _ask_to_log_in()
    if "\0" in request.path or b"%00" in request.query_string:
        abort(400, "The address holds a NUL character.")
    if access.role and user:
        visibility.require_subjects(user, access.role)
        if not user.can(access.role):
            abort(403, f"This takes the role {access.role}; {user.name} has the role {user.role}.")
        visibility.require_open_view(user, endpoint, access.role)
        request.max_content_length = current_site().max_log_bytes if access.takes_log else MAX_BYTES
        g.acting = ExitStack()
        g.acting.enter_context(acting_as(user))
    if _may_be_forged(bearer):
        current_app.extensions["csrf"].protect()
    return None


def _is_static(endpoint: str) -> bool:
    return endpoint.rpartition(".")[2] == "static"


def _bearer_token() -> str | None:
    scheme, _, token = request.headers.get("Authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" and is_api_request() else None


def _may_be_forged(bearer: str | None) -> bool:
    """Another site can make a browser send cookies, which a host's proxy may turn into a token."""
    return bearer is None or (not bearer.startswith(PREFIX) and "Origin" in request.headers)


def _identify(bearer: str | None) -> User | None:
    site = current_site()
    if bearer is not None and (bearer.startswith(PREFIX) or not site.host_login):
        return site.accounts.tokens.user(bearer)
    if site.host_login:
        if user := site.host_login.identify():
            site.accounts.directory.remember(user)
        return user
    return site.accounts.session_user(session["secret"]) if "secret" in session else None


def _ask_to_log_in() -> Response:
    if is_api_request():
        abort(401, "Send a valid API token in the header 'Authorization: Bearer …'.")
    host_login = current_site().host_login
    login_url = host_login.login_url if host_login else url_for("account.login")
    here = unsaved.address() if request.method == "GET" else quote(f"{request.script_root}/")
    if login_url is not None:
        login_url += f"{'&' if '?' in login_url else '?'}{urlencode({'next': here})}"
    if form := unsaved.of_request():
        page = render_template("unsaved.html", unsaved=form, login_url=login_url)
        return Response(page, 401, mimetype="text/html")
    if (request.content_length or 0) > MAX_PUBLIC_BYTES:
        abort(401, "Your login has ended, so nothing was saved. Log in, and send the form again.")
    if login_url is None:
        abort(401, "Log in to the application first.")
    return redirect(login_url)
