"""What was typed into a form that could not be saved. It goes back to the browser, and no further.

Each form sends the labels of its fields along, so this needs to know nothing about the form.
"""

import re
from contextlib import suppress
from urllib.parse import quote, urlsplit

import msgspec
from flask import request
from flask_wtf.csrf import validate_csrf
from werkzeug.exceptions import HTTPException
from wtforms import ValidationError

# A path on this server. Browsers read "//" and "/\" as the start of another one.
LOCAL_PATH = re.compile(r"/(?![/\\])[!-~]*")

_SECRETS = ("csrf_token", "password", "old")


class Unsaved(msgspec.Struct):
    action: str
    fields: list[tuple[str, str]]
    labels: dict[str, str]
    is_whole: bool  # False if it had a password or a file, which no page can hold

    @property
    def typed(self) -> list[tuple[str, str]]:
        """The label and the text of each field that was filled in."""
        return [(self.labels[k], text) for k, text in self.fields if k in self.labels and text]

    def packed(self) -> str:
        """For a field called `unsaved`, which carries it through the login."""
        return msgspec.json.encode(self).decode()


def of_request() -> Unsaved | None:
    """None unless one of our pages sent it: another site must not get its form offered here."""
    with suppress(HTTPException, msgspec.DecodeError):
        if request.method == "POST" and _is_from_our_page():
            if "unsaved" in request.form:
                carried = msgspec.json.decode(request.form["unsaved"], type=Unsaved)
                return carried if LOCAL_PATH.fullmatch(carried.action) else None
            return Unsaved(
                address(),
                [pair for pair in request.form.items(multi=True) if pair[0] not in _SECRETS],
                msgspec.json.decode(request.form["field_labels"], type=dict[str, str]),
                not (request.form.get("password") or any(request.files.values())),
            )
    return None


def address() -> str:
    """The request's, with its query."""
    query = request.query_string.decode(errors="replace")
    return quote(request.script_root + request.path) + (f"?{query}" if query else "")


def _is_from_our_page() -> bool:
    if request.origin and urlsplit(request.origin).netloc == request.host:
        return True
    try:
        validate_csrf(request.form.get("csrf_token"))
    except ValidationError:
        return False
    return True
