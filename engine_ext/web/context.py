"""What a view can ask for: the engine, the accounts and the user of its request."""

from collections.abc import Callable
from typing import cast

from flask import current_app, g, request
from msgspec import Struct
from werkzeug.local import LocalProxy

from engine_ext.engine import Engine
from engine_ext.web.accounts import Accounts, User

API_PREFIX = "/api"


class HostLogin(Struct, frozen=True):
    """Another application's login, in place of ours."""

    identify: Callable[[], User | None]
    login_url: str | None = None


class Site(Struct):
    """Kept in `app.extensions["engine_ext"]`."""

    engine: Engine
    accounts: Accounts
    host_login: HostLogin | None
    max_log_bytes: int


def current_site() -> Site:
    site: Site = current_app.extensions["engine_ext"]
    return site


engine = cast(Engine, LocalProxy(lambda: current_site().engine))  # that of the present request


def current_accounts() -> Accounts:
    return current_site().accounts


def current_user() -> User | None:
    """None only in a public view, or on an error page."""
    user: User | None = g.get("user")
    return user


def caller() -> User:
    """The user of a view that requires a role."""
    user: User = g.user
    return user


def user_name() -> str:
    """For `by=`, which holds the call to this user's rights."""
    return caller().name


def is_api_request() -> bool:
    return f"{request.path}/".startswith(f"{API_PREFIX}/")
