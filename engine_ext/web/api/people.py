"""Routes for users, tokens and the audit trail."""

from engine_ext.web.accounts import Accounts, User
from engine_ext.web.accounts.tokens import Tokens
from engine_ext.web.accounts.users import Users
from engine_ext.web.api.routes import Route
from engine_ext.web.context import current_user
from engine_ext.work.audit import Audit

USER = "/users/<name>"


def caller(accounts: Accounts) -> User:
    user = current_user()
    assert user is not None, "the route requires a role"
    return user


# fmt: off
PEOPLE = [
    Route("GET /me", "viewer", "get_caller", "Get the caller", caller),
    Route("GET /audit", "owner", "list_audit_trail", "List the audit trail", Audit.list, "process"),
    Route("GET /users", "administrator", "list_users", "List the users", Users.list),
    Route("POST /users", "administrator", "add_user", "Add a user", Users.add, "name role password",
          status=201),
    Route(f"GET {USER}", "administrator", "get_user", "Get a user", Users.get),
    Route(f"PUT {USER}/role", "administrator", "set_user_role", "Set a user's role", Users.set_role,
          "role"),
    Route(f"PUT {USER}/password", "administrator", "set_user_password", "Set a user's password",
          Users.set_password, "password"),
    Route(f"DELETE {USER}", "administrator", "remove_user", "Remove a user", Users.remove),
    Route("GET /tokens", "administrator", "list_tokens", "List the tokens", Tokens.list, "user"),
    Route("POST /tokens", "administrator", "create_token", "Create a token", Tokens.create,
          "user name lifetime", status=201),
    Route("DELETE /tokens/<int:token_id>", "administrator", "revoke_token", "Revoke a token",
          Tokens.revoke),
]
# fmt: on
