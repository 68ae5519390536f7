"""Describes the routes as OpenAPI 3.1."""

import inspect
from collections import defaultdict
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from typing import Any, get_args

import msgspec

from engine_ext.web.api.requests import field_forms
from engine_ext.web.api.routes import MEDIA_TYPES, Route
from engine_ext.web.errors import Error

Json = dict[str, Any]

_INTRODUCTION = """Send an API token as `Authorization: Bearer …`.

Times are RFC 3339 and durations ISO 8601, such as `PT5M`. Variables are JSON; what JSON lacks is
written `{"$": "date", "v": "2030-01-31"}`, and so for `datetime`, `timedelta`, `Decimal` and
`bytes`. Lists come in pages: follow `next` until it is null."""
_FILE = {"type": "string", "format": "binary"}


def describe(sections: Mapping[str, Sequence[Route]]) -> Json:
    routes = [(section, route) for section, own in sections.items() for route in own]
    types = [Error, *(kind for _, r in routes for kind in (r.request_type, r.result_type))]
    (error, *schemas), components = msgspec.json.schema_components(
        types, ref_template="#/components/schemas/{name}"
    )
    paths: dict[str, Json] = defaultdict(dict)
    for (section, route), fields, result in zip(routes, schemas[::2], schemas[1::2], strict=True):
        own_fields = components.pop(fields["$ref"].rpartition("/")[2])
        paths[route.path][route.method.lower()] = {
            "operationId": route.name,
            "tags": [section],
            "summary": route.summary,
            "description": f"{inspect.getdoc(route.function) or ''}\n\nRole: {route.role}.".strip(),
            **_request(route, own_fields),
            "responses": {
                **_success(route, result),
                "default": {"description": "Refused or failed", "content": _as_json(error)},
            },
        }
    return {
        "openapi": "3.1.0",
        "info": {
            "title": "engine-ext",
            "version": version("engine-ext"),
            "description": _INTRODUCTION,
        },
        "paths": paths,
        "security": [{"token": []}],
        "components": {
            "schemas": components,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _request(route: Route, fields: Json) -> Json:
    parameters = [
        {
            "name": name,
            "in": "path",
            "required": True,
            "schema": {"type": "integer", "minimum": 0} if kind is int else {"type": "string"},
        }
        for name, kind in route.path_types.items()
    ]
    if route.in_query:
        return {"parameters": parameters + _query_parameters(route, fields)}
    if route.upload:
        content = {"multipart/form-data": {"schema": _form(route.upload, fields)}}
    elif fields["properties"]:
        content = _as_json(fields)
    else:
        return {"parameters": parameters}
    required = bool(route.upload or fields.get("required"))
    return {"parameters": parameters, "requestBody": {"required": required, "content": content}}


def _query_parameters(route: Route, fields: Json) -> list[Json]:
    forms = field_forms(route.request_type)
    return [
        {"name": name, "in": "query", "required": name in fields.get("required", ())}
        | ({"content": _as_json(schema)} if forms[name] == "json" else {"schema": schema})
        for name, schema in _without_null(fields).items()
    ]


def _form(upload: str, fields: Json) -> Json:
    files = {"type": "array", "items": _FILE} if upload == "files" else _FILE
    return fields | {
        "properties": {upload: files} | _without_null(fields),
        "required": [upload, *fields.get("required", [])],
    }


def _without_null(fields: Json) -> Json:
    """A query or a form cannot say null; it leaves the field out."""

    def narrow(schema: Json) -> Json:
        options = [one for one in schema.get("anyOf", [schema]) if one != {"type": "null"}]
        return options[0] if len(options) == 1 else {"anyOf": options}

    return {name: narrow(schema) for name, schema in fields["properties"].items()}


def _success(route: Route, result: Json) -> Json:
    if route.sends:
        suffixes = get_args(route.hints.get("format")) or [route.sends.rpartition(".")[2]]
        content: Json = {MEDIA_TYPES[suffix]: {} for suffix in suffixes}
        return {"200": {"description": "The file", "content": content}}
    if route.result_type is None:
        return {"204": {"description": "Done"}}
    return {str(route.status): {"description": "Done", "content": _as_json(result)}}


def _as_json(schema: Json) -> Json:
    return {"application/json": {"schema": schema}}
