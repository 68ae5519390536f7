"""The Flask extension: admin pages and a REST API."""

from engine_ext.web.accounts import Accounts, User
from engine_ext.web.app import create_app
from engine_ext.web.extension import EngineExt

__all__ = ["Accounts", "EngineExt", "User", "create_app"]
