"""A form acts once, and only on what its page showed."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import msgspec
from flask import request
from werkzeug import Response

from engine_ext.core.errors import Conflict
from engine_ext.runtime.records import Case
from engine_ext.web.context import current_accounts, engine


class Outdated(Conflict):
    """What the form is about has changed since its page was shown."""


def fingerprint(shown: object) -> str:
    if shown is None:
        return ""
    encoded = msgspec.json.encode(shown, enc_hook=repr, order="deterministic")
    return hashlib.sha256(encoded).hexdigest()[:32]


def require_shown(present: object, what: str) -> None:
    """Refuses unless the template gave this same value to the form as `shown`.

    `what` begins the refusal, as in "The calendar". Check it under the lock that the change takes.
    """
    if request.form.get("shown", "") != fingerprint(present):
        raise Outdated(
            f"{what} has changed since you opened this page, so nothing was done. "
            "Look at it as it is now, and try again if you still want to."
        )


@contextmanager
def as_shown(process: str, present: Callable[[], object], what: str) -> Iterator[None]:
    """`require_shown`, and then the block, in one transaction that holds the process's lock."""
    with engine.db.transaction():
        engine.processes.lock(process)
        require_shown(present(), what)
        yield


@contextmanager
def case_as_shown(case_id: int, present: Callable[[Case], object], what: str) -> Iterator[Case]:
    """Likewise, with the case's lock."""
    with engine.db.transaction():
        engine.log.lock([engine.instance(case_id).id])
        require_shown(present(case := engine.instance(case_id)), what)
        yield case


def once(act: Callable[[], str | Response]) -> str | Response:
    """Refuses a form that has acted before with the same answers, as on a reload.

    A form that was refused, or was answered with a plain page such as a preview, has not acted.
    """
    if "once" not in request.form or "redraw" in request.form:
        return act()
    files = [(name, file.filename) for name, file in request.files.items(multi=True)]
    fields = sorted(pair for pair in request.form.items(multi=True) if pair[0] != "csrf_token")
    sending, sent = fingerprint([request.path, fields, files]), current_accounts().sent_forms
    if not sent.add(sending):
        raise Conflict("This form has been sent already, so it was not carried out again.")
    has_acted = False
    try:
        answer = act()
        has_acted = isinstance(answer, str) or answer.status_code != 200
        return answer
    finally:
        if not has_acted:
            sent.discard(sending)
