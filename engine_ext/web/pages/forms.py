"""Reads what people type, and answers a form: with a message, or with the form and the cause."""

import functools
import inspect
import math
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any

import msgspec
from flask import Blueprint, flash, g, redirect, request, url_for
from flask.typing import ResponseReturnValue
from werkzeug import Response

from engine_ext.core.errors import Conflict, InvalidInput, NotFound
from engine_ext.core.text import literal, located, split_names
from engine_ext.web.access import View, requires
from engine_ext.web.accounts import Role
from engine_ext.web.errors import status_of

REFUSALS = (InvalidInput, Conflict, NotFound)


Change = Callable[..., str | Response]


class ShowAgain(Exception):
    """The form was sent only to be drawn again, say with one more row."""


class Form:
    """One form of a page. If it is the one that was just sent, it shows what was typed."""

    def __init__(self, action: str) -> None:
        self.sent = request.method == "POST" and action.partition("?")[0] == _requested_path()

    def value(self, name: str, default: object = None) -> str:
        if self.sent:
            return request.form.get(name, "")
        return "" if default is None else str(default)

    def values(self, name: str, default: Iterable[str] = ()) -> list[str]:
        return request.form.getlist(name) if self.sent else list(default)

    def new_id(self) -> str:
        g.fields = g.get("fields", 0) + 1
        return f"field-{g.fields}"

    def take_problem(self) -> object:
        """One that no form takes is shown at the top of the page."""
        return g.pop("problem", None) if self.sent else None


def changes(page: Callable[..., str]) -> Callable[[Change], Callable[..., ResponseReturnValue]]:
    """For a view that returns what it did, in a sentence, after which `page` is shown again."""
    wanted = inspect.signature(page).parameters

    def decorate(change: Change) -> Callable[..., ResponseReturnValue]:
        @functools.wraps(change)
        def view(**parts: Any) -> ResponseReturnValue:
            page_parts = {name: part for name, part in parts.items() if name in wanted}
            try:
                answer = change(**parts)
            except ShowAgain:
                g.page_path = url_for(f".{page.__name__}", **page_parts)
                return page(**page_parts)
            except REFUSALS as error:
                g.problem = error
                g.page_path = url_for(f".{page.__name__}", **page_parts)
                return page(**page_parts), status_of(error)
            if isinstance(answer, Response):
                return answer
            return done(answer, f".{page.__name__}", **page_parts)

        return view

    return decorate


class Pages(Blueprint):
    def show(self, rule: str, role: Role) -> Callable[[View], View]:
        """Registers a page for this role and those above it."""
        return lambda view: self.get(rule)(requires(role)(view))

    def change(
        self, rule: str, role: Role, page: Callable[..., str], *, takes_log: bool = False
    ) -> Callable[[Change], object]:
        """Registers the view that a form on `page` posts to. See `changes`."""
        return lambda view: self.post(rule)(
            requires(role, takes_log=takes_log)(changes(page)(view))
        )


def done(message: str, endpoint: str, **parts: Any) -> Response:
    flash(message, "success")
    return redirect(url_for(endpoint, **parts))


def text(name: str) -> str | None:
    """None if the field is empty."""
    typed = request.values.get(name, "").replace("\r\n", "\n").strip()
    if "\0" in typed:
        raise InvalidInput(f"The field {name!r} holds a NUL character.")
    return typed or None


def chosen(name: str) -> str | None:
    """A value that the page offered, such as a label, whose spaces count."""
    return text(name) and request.values[name]


def names(name: str) -> list[str]:
    """Of a field that lists them with commas."""
    return split_names(text(name) or "")


def number(name: str, label: str) -> float | None:
    if (typed := text(name)) is None:
        return None
    with suppress(ValueError):
        if math.isfinite(found := float(typed)):
            return found
    raise InvalidInput(f"{label} must be a number such as 12.5, not {typed!r:.40}.")


def whole(name: str, label: str) -> int | None:
    if (typed := text(name)) is None:
        return None
    if not re.fullmatch(r"[-+]?\d{1,18}", typed):
        raise InvalidInput(f"{label} must be a whole number, not {typed!r:.40}.")
    return int(typed)


def share(name: str, label: str) -> float | None:
    """Of a field that is typed in per cent."""
    percent = number(name, label)
    if percent is not None and not 0 <= percent <= 100:
        raise InvalidInput(f"{label} must be from 0 to 100%, not {percent:g}%.")
    return None if percent is None else percent / 100


def position(name: str) -> int | None:
    """Where a page of a list begins."""
    found = whole(name, f"{name!r} in the address")
    return None if found is None else max(found, 0)


def variables(name: str = "variables") -> dict[str, Any]:
    """Of a field with one `name = value` on each line."""
    found: dict[str, Any] = {}
    for place, line in enumerate((text(name) or "").split("\n"), 1):
        if not line.strip():
            continue
        variable, equals, value = (part.strip() for part in line.partition("="))
        with located(f"Line {place} of the variables, {line!r:.60}"):
            if not (variable and equals) or value.startswith("="):
                raise InvalidInput("Write it as name = value.")
            if variable in found:
                raise InvalidInput("That variable is given twice.")
            found[variable] = literal(value)
    return found


def variable_lines(given: Mapping[str, Any]) -> str:
    """JSON values, as `variables` reads them."""
    encode = msgspec.json.encode
    return "\n".join(f"{name} = {encode(value).decode()}" for name, value in given.items())


def _requested_path() -> str:
    return url_for(request.endpoint, **(request.view_args or {})) if request.endpoint else ""
