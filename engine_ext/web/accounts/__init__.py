"""Who may come in. Plain Python: nothing here knows about requests."""

from engine_ext.core.users import ROLES, Role, User
from engine_ext.web.accounts.service import Accounts, WrongPassword
from engine_ext.web.accounts.throttle import Throttled

__all__ = ["ROLES", "Accounts", "Role", "Throttled", "User", "WrongPassword"]
