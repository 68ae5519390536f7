"""Reads a call's arguments from its request. Nothing that was sent is ignored."""

from contextlib import ExitStack
from functools import cache
from typing import Any

import msgspec
from flask import abort, request
from msgspec import inspect as kinds
from werkzeug.datastructures import FileStorage, MultiDict

from engine_ext.core.errors import InvalidInput
from engine_ext.web.api.routes import Route
from engine_ext.web.api.variables import from_wire
from engine_ext.web.uploads import saved


def read_arguments(route: Route, cleanup: ExitStack) -> dict[str, Any]:
    if route.source != "query" and request.args:
        raise InvalidInput(f"Send {next(iter(request.args))!r} in the body, not in the address.")
    files = _read_files(route, cleanup) if route.files else {}
    try:
        if route.source == "json":
            fields = _read_json(route.request_type)
        else:
            texts = request.args if route.source == "query" else request.form
            fields = _read_texts(texts, route.request_type)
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


def _read_files(route: Route, cleanup: ExitStack) -> dict[str, Any]:
    if request.mimetype != "multipart/form-data":
        abort(415, "Send the files as multipart/form-data.")
    if unknown := request.files.keys() - route.files.keys():
        raise InvalidInput(f"Send the file as {' or '.join(route.files)}, not {min(unknown)!r}.")
    files: dict[str, Any] = {}
    for name, kind in route.files.items():
        sent = request.files.getlist(name)
        if kind == list[FileStorage]:
            files[name] = sent
        elif len(sent) == 1:
            files[name] = cleanup.enter_context(saved(sent[0]))
        elif sent or route.parameters[name].default is not None:
            raise InvalidInput(f"Send one file as {name!r}.")
    return files
