"""Turns every failure into a fitting status: JSON under /api, a page elsewhere."""

import logging

import msgspec
from flask import Flask, Response, render_template, request
from flask_wtf.csrf import CSRFError
from werkzeug.exceptions import HTTPException, InternalServerError, RequestEntityTooLarge
from werkzeug.http import HTTP_STATUS_CODES

from engine_ext.core.errors import Conflict, EngineError, NotFound, Problem, Unavailable
from engine_ext.core.users import Forbidden
from engine_ext.web import unsaved
from engine_ext.web.accounts import Throttled
from engine_ext.web.context import current_user, is_api_request

logger = logging.getLogger(__name__)

RETRY_SECONDS = 2

_STATUSES = {Forbidden: 403, NotFound: 404, Conflict: 409, Throttled: 429, Unavailable: 503}


class Error(msgspec.Struct):
    """The body of every answer that is not a success."""

    status: int
    title: str
    message: str
    problems: list[Problem]  # of a diagram that cannot run


def status_of(error: EngineError) -> int:
    return next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), 422)


def register(app: Flask) -> None:
    app.register_error_handler(EngineError, _engine_error)
    app.register_error_handler(HTTPException, _http_error)


def _engine_error(error: EngineError) -> Response:
    message = str(error)
    if isinstance(error, Unavailable) and current_user() is None:  # it may name paths and hosts
        logger.warning("%s", error.__cause__ or error)
        message = "The database is not available. Try again in a moment."
    response = _answer(status_of(error), message, getattr(error, "problems", []))
    if isinstance(error, Throttled | Unavailable):
        response.headers["Retry-After"] = str(getattr(error, "seconds", RETRY_SECONDS))
    return response


def _http_error(error: HTTPException) -> Response:
    if isinstance(error, CSRFError) and (form := unsaved.of_request()) and _can_go_on(form):
        return Response(render_template("unsaved.html", unsaved=form), error.code)
    response = _answer(error.code or 500, _explain(error), [])
    response.headers.extend(header for header in error.get_headers() if header[0] != "Content-Type")
    if error.code == 401:
        response.headers["WWW-Authenticate"] = "Bearer"
    return response


def _can_go_on(form: unsaved.Unsaved) -> bool:
    """A form from before the latest login, unless it is the login's own."""
    return current_user() is not None and (form.is_whole or request.endpoint != "account.login")


def _explain(error: HTTPException) -> str:
    match error:
        case RequestEntityTooLarge():
            limit = (request.max_content_length or 0) / 2**20
            return f"The request is too large or has too many parts. The limit is {limit:g} MB."
        case CSRFError() if not is_api_request():
            return "The form is out of date, or came from another site. Reload it and try again."
        case InternalServerError():
            return "Something went wrong on the server. Its log has the details."
    return error.description or error.name


def _answer(status: int, message: str, problems: list[Problem]) -> Response:
    error = Error(status, HTTP_STATUS_CODES[status], message, problems)
    if is_api_request() or request.endpoint == "health":
        return Response(msgspec.json.encode(error), status, mimetype="application/json")
    return Response(render_template("error.html", error=error), status)
