"""Finds the data folders that ship with the package."""

from pathlib import Path
from typing import Literal

_PACKAGE = Path(__file__).resolve().parent.parent


def data_folder(name: Literal["bpmn", "models", "migrations"]) -> Path:
    """Inside the installed package if it is there, else at the top of the checkout."""
    installed = _PACKAGE / name
    return installed if installed.is_dir() else _PACKAGE.parent / name
