"""Answers a route's requests by calling its function."""

from collections.abc import Callable
from typing import Any
from urllib.parse import quote, urlencode

import msgspec
from flask import Response, request
from werkzeug.utils import secure_filename

from engine_ext.core.errors import NotFound
from engine_ext.web import visibility
from engine_ext.web.access import requires
from engine_ext.web.api.requests import read_arguments
from engine_ext.web.api.routes import MEDIA_TYPES, Page, Route
from engine_ext.web.api.variables import to_wire
from engine_ext.web.context import Site, caller, user_name


def services_of(site: Site) -> dict[type, object]:
    """Everything whose methods a route may name, by its class."""
    engine = site.engine
    holders = (site.accounts, engine, engine.posting, engine.experiments)
    offered = [one for holder in holders for name, one in vars(holder).items() if name[0] != "_"]
    services = [getattr(one, "__self__", one) for one in offered]  # such as `engine.migrate`
    return {type(service): service for service in (engine, site.accounts, *services)}


def view_of(route: Route, service: object) -> Callable[..., Response]:
    @requires(route.role, takes_log=route.upload == "log")
    def view(**path: Any) -> Response:
        arguments = path | read_arguments(route)
        if "by" in route.parameters:
            arguments["by"] = user_name()
        if route.takes_caller:
            arguments["user"] = caller()
        visibility.require_listed_cases(caller(), arguments)
        if route.paging:
            return _json(_page(route, service, arguments))
        result = route.function(service, **arguments)
        if route.sends:
            return _download(route.sends.format(**arguments), result)
        if result is None and route.missing:
            raise NotFound(route.missing)
        if route.result_type is None:
            return Response(status=204)
        return _json(Page(result, None) if isinstance(result, list) else result, route.status)

    return view


def _page(route: Route, service: object, arguments: dict[str, Any]) -> Page[Any]:
    offset, limit = arguments.get("offset", 0), arguments["limit"]
    if route.paging == "slice":
        del arguments["offset"], arguments["limit"]
        everything = visibility.without_other_processes(
            caller(), route.function(service, **arguments)
        )
        items, goes_on = everything[offset : offset + limit], len(everything) > offset + limit
    else:
        items = route.function(service, **arguments)
        goes_on = len(items) == limit
    if not goes_on:
        return Page(items, None)
    cursor = (
        {"before": [getattr(items[-1], route.cursor)]}
        if route.paging == "before"
        else {"offset": [offset + limit]}
    )
    query = urlencode(request.args.to_dict(flat=False) | cursor, doseq=True)
    return Page(items, f"{quote(request.script_root + request.path)}?{query}")


def _json(result: Any, status: int = 200) -> Response:
    return Response(msgspec.json.encode(to_wire(result)), status, mimetype="application/json")


def _download(name: str, content: Any) -> Response:
    """An attachment, so that a browser never shows a user's file as a page of ours."""
    media_type = MEDIA_TYPES[name.rpartition(".")[2]]
    response = Response(content, mimetype=media_type)
    if isinstance(content, bytes):  # as it was uploaded, in the encoding that it declares itself
        response.content_type = media_type
    response.headers.set("Content-Disposition", "attachment", filename=secure_filename(name))
    return response
