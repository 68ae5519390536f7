"""Logging in, setting up, passwords, users and tokens."""

import re
from collections import Counter
from datetime import timedelta
from typing import Any, cast

from flask import abort, flash, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue

from engine_ext.core.errors import Conflict, InvalidInput
from engine_ext.core.users import fold
from engine_ext.web.access import can, log_in, log_out, public, requires
from engine_ext.web.accounts import ROLES, Role, Throttled
from engine_ext.web.context import current_accounts, current_site, engine, user_name
from engine_ext.web.errors import status_of
from engine_ext.web.pages.forms import Pages, names

pages = Pages("account", __name__)

# A path on this server. Browsers read "//" and "/\" as the start of another one.
_LOCAL_PATH = re.compile(r"/(?![/\\])[!-~]*")


@pages.route("/login", methods=["GET", "POST"])
@public
def login() -> ResponseReturnValue:
    _need_own_login()
    if request.method != "POST":
        return render_template("login.html", needs_setup=current_accounts().needs_setup())
    try:
        log_in(request.form["name"], request.form["password"])
    except (InvalidInput, Throttled) as error:
        return render_template("login.html", problem=error), status_of(error)
    wanted = request.args.get("next", "")
    return redirect(wanted if _LOCAL_PATH.fullmatch(wanted) else f"{request.script_root}/")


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
        return render_template("setup.html", problem=error), status_of(error)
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
        return render_template("password.html", problem=error), status_of(error)
    log_in(user_name(), new)
    flash("Your password is changed. Your other sessions have ended.", "success")
    return redirect(f"{request.script_root}/")


@pages.route("/users", methods=["GET", "POST"])
@requires("administrator")
def users() -> ResponseReturnValue:
    if request.method != "POST":
        return _users_page()
    try:
        flash(_change_user(request.form.get("action", "add"), request.form["name"]), "success")
    except (InvalidInput, Conflict) as error:
        return _users_page(problem=error), status_of(error)
    return redirect(url_for(".users"))


@pages.route("/tokens", methods=["GET", "POST"])
@requires("viewer")
def tokens() -> ResponseReturnValue:
    only = _only_tokens_of()
    if request.method != "POST":
        return _tokens_page()
    days = request.form.get("days", type=int)
    try:
        created = current_accounts().tokens.create(
            only or request.form["user"],
            request.form["name"],
            lifetime=None if days is None else timedelta(days=max(0, min(days, 10**5))),
            by=user_name(),
        )
    except InvalidInput as error:
        return _tokens_page(problem=error), status_of(error)
    return _tokens_page(created=created)  # no redirect: the secret must not pass through a cookie


@pages.post("/tokens/<int:token_id>/revoke")
@requires("viewer")
def revoke_token(token_id: int) -> ResponseReturnValue:
    current_accounts().tokens.revoke(token_id, user=_only_tokens_of(), by=user_name())
    flash("The token is revoked.", "success")
    return redirect(url_for(".tokens"))


def _need_own_login() -> None:
    if current_site().host_login:
        abort(404, "Logging in is up to the application that these pages are part of.")


def _change_user(action: str, name: str) -> str:
    users, form, by = current_accounts().users, request.form, user_name()
    match action:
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
            users.set_role(name, cast(Role, form["role"]), by=by)
            return f"{name} has the role {form['role']} now."
        case "teams":
            with engine.db.transaction():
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
            users.remove(name, by=by)
            return f"{name} is removed."
    raise InvalidInput(f"There is no action {action!r}.")


def _chosen_processes() -> list[str] | None:
    ticked = request.form.getlist("processes")
    if request.form.get("scope") == "some":
        return ticked
    if ticked:
        raise InvalidInput("Choose 'Only these' for the ticked processes, or untick them.")
    return None


def _users_page(**shown: Any) -> str:
    accounts = current_accounts()
    members = Counter(fold(name) for user in accounts.directory.everyone() for name in user.groups)
    groups = {name: members[fold(name)] for name in engine.teams.groups()}
    return render_template(
        "users.html", users=accounts.users.list(), roles=ROLES, groups=groups, **shown
    )


def _only_tokens_of() -> str | None:
    """Administrators manage everyone's tokens; our other users their own."""
    if can("administrator"):
        return None
    if current_site().host_login:  # we would never learn that the host has removed its user
        abort(403, "Ask an administrator for a token.")
    return user_name()


def _tokens_page(**shown: Any) -> str:
    accounts, only = current_accounts(), _only_tokens_of()
    users = [] if only else accounts.users.list()
    return render_template("tokens.html", tokens=accounts.tokens.list(only), users=users, **shown)
