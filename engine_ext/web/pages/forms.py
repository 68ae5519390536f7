"""Reads what people type, and answers a form: with a message, or with the form and the cause."""

import functools
import inspect
import itertools
import math
import re
import secrets
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import urlencode

import msgspec
from flask import Blueprint, flash, g, make_response, redirect, request, url_for
from flask.typing import ResponseReturnValue
from werkzeug import Response

from engine_ext.core.errors import Conflict, EngineError, InvalidInput, NotFound
from engine_ext.core.text import literal, located, split_names
from engine_ext.web.access import View, requires
from engine_ext.web.accounts import Role
from engine_ext.web.errors import status_of
from engine_ext.web.pages import guards

REFUSALS = (InvalidInput, Conflict, NotFound)

Page = Callable[..., str | Response]
Change = Callable[..., str | Response]


class ShowAgain(Exception):
    """The form was sent only to be drawn again, say with one more row."""


class Refused(Exception):
    """A refusal after which the page is given more to show, such as a marked diagram."""

    def __init__(self, error: EngineError, **shown: Any) -> None:
        self.error, self.shown = error, shown


class Form:
    """One form of a page. If it is the one that was just sent, it shows what was typed."""

    def __init__(self, action: str, hidden: Mapping[str, object] | None = None) -> None:
        """`hidden` are the fields that tell it from other forms with the same action."""
        self.sent = (
            request.method == "POST"
            and action.partition("?")[0] == _requested_path()
            and all(request.form.get(name) == str(own) for name, own in (hidden or {}).items())
        )
        self.is_outdated = self.sent and isinstance(g.get("problem"), guards.Outdated)
        self.labels: dict[str, str] = {}
        # The same each time that the page is drawn, so that the script can carry typing over.
        self.id = f"form-{guards.fingerprint([action.partition('?')[0], hidden])[:10]}"
        self._fields = itertools.count(1)

    def label(self, name: str, label: str) -> str:
        """Notes a field's label, by which a refusal or a copy of the form calls it."""
        self.labels[name] = str(label)
        return ""

    def guards(self, shown: object) -> dict[str, str]:
        """The hidden fields of every form. It stays about what it first showed, until told."""
        is_same = self.sent and not self.is_outdated
        return {
            "once": secrets.token_urlsafe(12),
            "shown": request.form.get("shown", "") if is_same else guards.fingerprint(shown),
            "field_labels": msgspec.json.encode(self.labels).decode(),
        }

    def value(self, name: str, default: object = None) -> str:
        if self.sent:
            return request.form.get(name, "")
        return "" if default is None else str(default)

    def values(self, name: str, default: Iterable[str] = ()) -> list[str]:
        return request.form.getlist(name) if self.sent else list(default)

    def new_id(self) -> str:
        return f"{self.id}-{next(self._fields)}"

    def take_problem(self) -> object:
        """One that no form takes is shown at the top of the page."""
        return g.pop("problem", None) if self.sent else None


def changes(page: Page) -> Callable[[Change], Callable[..., ResponseReturnValue]]:
    """For a view that returns what it did, in a sentence, after which `page` is shown again.

    The query of the form's action is the page's too, so a list stays where it was.
    """
    wanted = inspect.signature(page).parameters

    def decorate(change: Change) -> Callable[..., ResponseReturnValue]:
        @functools.wraps(change)
        def view(**parts: Any) -> ResponseReturnValue:
            page_parts = {name: part for name, part in parts.items() if name in wanted}
            g.page_path = url_for(f".{page.__name__}", **page_parts)
            try:
                answer = guards.once(lambda: change(**parts))
            except ShowAgain:
                return page(**page_parts)
            except (Refused, *REFUSALS) as error:
                refusal = error if isinstance(error, Refused) else Refused(error)
                g.problem = refusal.error
                return make_response(page(**page_parts, **refusal.shown), status_of(refusal.error))
            if isinstance(answer, Response):
                return answer
            flash(answer, "success")
            return redirect(f"{g.page_path}?{urlencode(request.args)}".rstrip("?"))

        return view

    return decorate


class Pages(Blueprint):
    def show(self, rule: str, role: Role) -> Callable[[View], View]:
        """Registers a page for this role and those above it."""
        return lambda view: self.get(rule)(requires(role)(view))

    def change(
        self, rule: str, role: Role, page: Page, *, takes_log: bool = False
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


def lines(name: str) -> list[str]:
    return [line.strip() for line in (text(name) or "").split("\n") if line.strip()]


def number(name: str, label: str, within: tuple[float, float] | None = None) -> float | None:
    if (typed := text(name)) is None:
        return None
    found = math.nan
    with suppress(ValueError):
        found = float(typed)
    if within and not within[0] <= found <= within[1]:
        raise InvalidInput(f"{label} must be from {within[0]:g} to {within[1]:g}, not {typed:.40}.")
    if not math.isfinite(found):
        raise InvalidInput(f"{label} must be a number such as 12.5, not {typed!r:.40}.")
    return found


def whole(name: str, label: str, within: tuple[int, int] | None = None) -> int | None:
    if (typed := text(name)) is None:
        return None
    if not (digits := re.fullmatch(r"([-+]?\d{1,18})(\.0*)?", typed)):
        raise InvalidInput(f"{label} must be a whole number, not {typed!r:.40}.")
    if within and not within[0] <= int(digits[1]) <= within[1]:
        raise InvalidInput(f"{label} must be from {within[0]:,} to {within[1]:,}, not {typed}.")
    return int(digits[1])


def share(name: str, label: str, within: tuple[float, float] = (0, 1)) -> float | None:
    """Of a field that is typed in per cent. Give the engine's limits, to refuse in per cent too."""
    if (percent := number(name, label)) is None:
        return None
    low, high = (round(100 * end, 10) for end in within)
    if not low <= percent <= high:
        raise InvalidInput(f"{label} must be from {low:g} to {high:g}%, not {percent:.15g}%.")
    return percent / 100


def position(name: str) -> int | None:
    """Where a page of a list begins."""
    found = whole(name, f"{name!r} in the address")
    return None if found is None else max(found, 0)


def variables(name: str = "variables", read: Callable[[str], Any] = literal) -> dict[str, Any]:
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
            found[variable] = read(value)
    return found


def variable_lines(given: Mapping[str, Any]) -> str:
    """JSON values, as `variables` reads them."""
    encode = msgspec.json.encode
    return "\n".join(f"{name} = {encode(value).decode()}" for name, value in given.items())


def _requested_path() -> str:
    return url_for(request.endpoint, **(request.view_args or {})) if request.endpoint else ""
