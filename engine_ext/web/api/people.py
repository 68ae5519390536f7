"""Routes for users, groups, tokens and the audit trail."""

from engine_ext.runtime.teams import Teams
from engine_ext.web.accounts import Accounts, User
from engine_ext.web.accounts.directory import Directory
from engine_ext.web.accounts.tokens import Tokens
from engine_ext.web.accounts.users import Users
from engine_ext.web.api.routes import Route
from engine_ext.work.audit import Audit

USER = "/users/<name>"


def get_caller(accounts: Accounts, user: User) -> User:
    return user


def add_group(teams: Teams, name: str, by: str) -> None:
    """Closes the lanes of this name to others, before any user has the group."""
    teams.add_groups([name], by=by)


# fmt: off
PEOPLE = [
    Route("GET /me", "viewer", "get_caller", "Get the caller", get_caller),
    Route("GET /audit", "owner", "list_audit_trail", "List the audit trail", Audit.list, "process"),
    Route("GET /users", "administrator", "list_users", "List the users", Users.list),
    Route("POST /users", "administrator", "add_user", "Add a user", Users.add,
          "name role password groups processes", status=201),
    Route(f"GET {USER}", "administrator", "get_user", "Get a user", Users.get),
    Route(f"PUT {USER}/role", "administrator", "set_user_role", "Set a user's role", Users.set_role,
          "role"),
    Route(f"PUT {USER}/groups", "administrator", "set_user_groups", "Set a user's groups",
          Users.set_groups, "groups"),
    Route(f"PUT {USER}/processes", "administrator", "set_user_processes",
          "Limit a user to some processes", Users.set_processes, "processes"),
    Route(f"PUT {USER}/password", "administrator", "set_user_password", "Set a user's password",
          Users.set_password, "password"),
    Route(f"DELETE {USER}", "administrator", "remove_user", "Remove a user", Users.remove),
    Route("GET /groups", "administrator", "list_groups", "List the groups", Teams.groups),
    Route("POST /groups", "administrator", "add_group", "Add a group", add_group, "name"),
    Route("DELETE /groups/<path:name>", "administrator", "remove_group", "Remove a group",
          Directory.remove_group),
    Route("GET /tokens", "administrator", "list_tokens", "List the tokens", Tokens.list, "user"),
    Route("POST /tokens", "administrator", "create_token", "Create a token", Tokens.create,
          "user name lifetime", status=201),
    Route("DELETE /tokens/<int:token_id>", "administrator", "revoke_token", "Revoke a token",
          Tokens.revoke),
]
# fmt: on
