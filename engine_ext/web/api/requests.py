"""Reads a call's arguments from its request. Nothing that was sent is ignored."""

from functools import cache
from typing import Any

import msgspec
from flask import abort, request
from msgspec import inspect as kinds
from werkzeug.datastructures import MultiDict

from engine_ext.core.errors import InvalidInput
from engine_ext.web.api.routes import Route
from engine_ext.web.api.variables import from_wire
from engine_ext.web.uploads import as_log, contents


def read_arguments(route: Route) -> dict[str, Any]:
    if request.args and not route.in_query:
        raise InvalidInput(f"Send {next(iter(request.args))!r} in the body, not in the address.")
    files = {route.upload: _read_upload(route.upload)} if route.upload else {}
    try:
        if route.in_query or route.upload:
            fields = _read_texts(request.form if files else request.args, route.request_type)
        else:
            fields = _read_json(route.request_type)
        given = msgspec.structs.asdict(from_wire(fields))
    except msgspec.ValidationError as error:
        raise InvalidInput(f"{error}.") from None
    except RecursionError:
        raise InvalidInput("The JSON is nested too deeply.") from None
    return {name: value for name, value in given.items() if value is not msgspec.UNSET} | files


@cache
def field_forms(fields: Any) -> dict[str, str]:
    """How a struct's fields are written in a query or a form: "text", "repeated" or "json"."""

    def form(kind: kinds.Type) -> str:
        first = kind.types[0] if isinstance(kind, kinds.UnionType) else kind
        if isinstance(first, kinds.DictType | kinds.StructType):
            return "json"
        return "repeated" if isinstance(first, kinds.CollectionType) else "text"

    described = kinds.type_info(fields)
    assert isinstance(described, kinds.StructType)
    return {field.name: form(field.type) for field in described.fields}


def _read_json(fields: type[msgspec.Struct]) -> msgspec.Struct:
    has_body = request.content_length or "Transfer-Encoding" in request.headers
    if has_body and not request.is_json:
        abort(415, "Send the body as JSON, with the header 'Content-Type: application/json'.")
    return _decode(request.get_data(cache=False) or b"{}", fields, "The body")  # type: ignore[no-any-return]


def _decode(text: str | bytes, kind: Any, what: str) -> Any:
    try:
        return msgspec.json.decode(text, type=kind)
    except msgspec.ValidationError:
        raise
    except (msgspec.DecodeError, UnicodeError) as error:
        return abort(400, f"{what} cannot be read: {error}.")


def _read_texts(texts: MultiDict[str, str], fields: type[msgspec.Struct]) -> msgspec.Struct:
    forms = field_forms(fields)
    given: dict[str, Any] = {}
    for name, all_texts in texts.lists():
        if forms.get(name) == "repeated":
            given[name] = all_texts
        elif len(all_texts) > 1:
            raise InvalidInput(f"{name!r} is given more than once.")
        elif forms.get(name) == "json":
            given[name] = _decode(all_texts[0], Any, repr(name))
        else:
            given[name] = all_texts[0]
    return msgspec.convert(given, fields, strict=False)


def _read_upload(name: str) -> object:
    if request.mimetype != "multipart/form-data":
        abort(415, "Send the files as multipart/form-data.")
    if unknown := request.files.keys() - {name}:
        raise InvalidInput(f"Send the file as {name}, not {min(unknown)!r}.")
    sent = request.files.getlist(name)
    if name == "files":
        return contents(sent)
    if len(sent) != 1:
        raise InvalidInput(f"Send one file as {name!r}.")
    return as_log(sent[0])
