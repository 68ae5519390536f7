"""Logging in, setting up, passwords, users and tokens."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import cast

from flask import abort, flash, g, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue
from werkzeug import Response

from engine_ext.core.errors import InvalidInput
from engine_ext.core.users import fold
from engine_ext.web import unsaved
from engine_ext.web.access import can, log_in, log_out, public, requires
from engine_ext.web.accounts import ROLES, Role, Throttled
from engine_ext.web.accounts.tokens import MAX_LIFETIME, NewToken
from engine_ext.web.context import current_accounts, current_site, engine, user_name
from engine_ext.web.errors import status_of
from engine_ext.web.pages import forms, guards
from engine_ext.web.pages.forms import Pages, names

pages = Pages("account", __name__)


@pages.route("/login", methods=["GET", "POST"])
@public
def login() -> ResponseReturnValue:
    _need_own_login()
    if request.method != "POST":
        return render_template("login.html", needs_setup=current_accounts().needs_setup())
    form = unsaved.of_request() if "unsaved" in request.form else None
    page = "unsaved.html" if form else "login.html"
    try:
        log_in(request.form["name"], request.form["password"])
    except (InvalidInput, Throttled) as error:
        return _refused(page, error, unsaved=form)
    if form:
        return render_template(page, unsaved=form)
    wanted = request.args.get("next", "")
    return redirect(wanted if unsaved.LOCAL_PATH.fullmatch(wanted) else f"{request.script_root}/")


@pages.post("/logout")
@requires("viewer")
def logout() -> ResponseReturnValue:
    _need_own_login()
    log_out()
    return redirect(url_for(".login"))


@pages.route("/setup", methods=["GET", "POST"])
@public
def setup() -> ResponseReturnValue:
    _need_own_login()
    code = request.args.get("code", "")
    current_accounts().check_setup_code(code)
    if request.method != "POST":
        return render_template("setup.html")
    try:
        current_accounts().set_up(code, request.form["name"], request.form["password"])
    except InvalidInput as error:
        return _refused("setup.html", error)
    log_in(request.form["name"], request.form["password"])
    return redirect(f"{request.script_root}/")


@pages.route("/password", methods=["GET", "POST"])
@requires("viewer")
def password() -> ResponseReturnValue:
    _need_own_login()
    if request.method != "POST":
        return render_template("password.html")
    old, new = request.form["old"], request.form["password"]
    try:
        current_accounts().change_password(user_name(), old, new, request.remote_addr or "")
    except (InvalidInput, Throttled) as error:
        return _refused("password.html", error)
    log_in(user_name(), new)
    flash("Your password is changed. Your other sessions have ended.", "success")
    return redirect(f"{request.script_root}/")


@pages.show("/users", "administrator")
def users() -> str:
    accounts = current_accounts()
    members = Counter(fold(name) for user in accounts.directory.everyone() for name in user.groups)
    groups = {name: members[fold(name)] for name in engine.teams.groups()}
    return render_template("users.html", users=accounts.users.list(), roles=ROLES, groups=groups)


@pages.change("/users", "administrator", users)
def change_user() -> str:
    return _change_user(request.form.get("change", "add"), request.form["name"])


@pages.show("/tokens", "viewer")
def tokens(created: NewToken | None = None) -> str:
    accounts, only = current_accounts(), _only_tokens_of()
    return render_template(
        "tokens.html",
        tokens=accounts.tokens.list(only),
        has_expired=accounts.tokens.has_expired,
        users=[] if only else accounts.users.list(),
        created=created,
    )


@pages.change("/tokens", "viewer", tokens)
def make_token() -> Response:
    days = forms.whole("days", "The days until it expires", (1, MAX_LIFETIME.days))
    created = current_accounts().tokens.create(
        _only_tokens_of() or request.form["user"],
        request.form["name"],
        lifetime=None if days is None else timedelta(days=days),
        by=user_name(),
    )
    # No redirect: the secret must not pass through a cookie.
    return Response(tokens(created), 201, mimetype="text/html")


@pages.change("/tokens/<int:token_id>/revoke", "viewer", tokens)
def revoke_token(token_id: int) -> str:
    current_accounts().tokens.revoke(token_id, user=_only_tokens_of(), by=user_name())
    return "The token is revoked."


def _refused(page: str, error: InvalidInput | Throttled, **shown: object) -> ResponseReturnValue:
    g.problem = error
    return render_template(page, **shown), status_of(error)


def _need_own_login() -> None:
    if current_site().host_login:
        abort(404, "Logging in is up to the application that these pages are part of.")


def _change_user(change: str, name: str) -> str:
    users, form, by = current_accounts().users, request.form, user_name()
    match change:
        case "add":
            users.add(
                name,
                cast(Role, form["role"]),
                form.get("password") or None,
                groups=names("groups"),
                processes=_chosen_processes(),
                by=by,
            )
            return f"{name} is added."
        case "role":
            with _as_shown(name):
                users.set_role(name, cast(Role, form["role"]), by=by)
            return f"{name} has the role {form['role']} now."
        case "teams":
            with _as_shown(name):
                users.set_groups(name, names("groups"), by=by)
                users.set_processes(name, _chosen_processes(), by=by)
            return f"The groups and processes of {name} are set."
        case "add group":
            engine.teams.add_groups([name], by=by)
            return f"The group {name} is added."
        case "remove group":
            current_accounts().directory.remove_group(name, by=by)
            return f"The group {name} is removed."
        case "password":
            users.set_password(name, form["password"], by=by)
            return f"{name} has a new password."
        case "remove":
            with _as_shown(name):
                users.remove(name, by=by)
            return f"{name} is removed."
    raise InvalidInput(f"There is no change {change!r}.")


@contextmanager
def _as_shown(name: str) -> Iterator[None]:
    with engine.db.transaction():
        engine.db.lock("users")
        guards.require_shown(current_accounts().users.get(name), f"The user {name}")
        yield


def _chosen_processes() -> list[str] | None:
    ticked = request.form.getlist("processes")
    if request.form.get("scope") == "some":
        return ticked
    if ticked:
        raise InvalidInput("Choose 'Only these' for the ticked processes, or untick them.")
    return None


def _only_tokens_of() -> str | None:
    """Administrators manage everyone's tokens; our other users their own."""
    if can("administrator"):
        return None
    if current_site().host_login:  # we would never learn that the host has removed its user
        abort(403, "Ask an administrator for a token.")
    return user_name()
