"""A route names a function. Its signature gives the request's and the answer's shape."""

import inspect
import re
from collections import abc
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from functools import cached_property, reduce
from operator import or_
from types import GenericAlias, NoneType, UnionType
from typing import Annotated, Any, Generic, TypeVar, Union, get_args, get_origin, get_type_hints

import msgspec

from engine_ext.db.queries import MAX_PAGE
from engine_ext.web.accounts import Role, User

Item = TypeVar("Item")

_LIMIT = Annotated[int, msgspec.Meta(ge=1, le=MAX_PAGE)]
_OFFSET = Annotated[int, msgspec.Meta(ge=0)]
_PATH_PART = re.compile(r"<(?:\w+:)?(\w+)>")
MEDIA_TYPES = {
    **dict.fromkeys(("bpmn", "xes"), "application/xml"),
    "csv": "text/csv",
    "html": "text/html",
    "svg": "image/svg+xml",
    "txt": "text/plain; version=0.0.4",  # of Prometheus's format
    "zip": "application/zip",
}


class Page(msgspec.Struct, Generic[Item]):
    """A part of a list. `next` is the address of the part that follows, if any may."""

    items: list[Item]
    next: str | None


@dataclass(frozen=True)
class Route:
    """`function` is a service's method, or a function whose first parameter is a service.

    Its other parameters come from the path. Those named in `takes` come from the query of a GET or
    a DELETE, from a form if one is a file, or else from a JSON object. `by` is the caller's name,
    and a `user` of the type `User` is the caller.
    """

    address: str  # such as "POST /tasks/<task>/claim"
    role: Role
    name: str  # the operation id; clients are generated from it, so it never changes
    summary: str
    function: abc.Callable[..., Any]
    takes: str = ""
    settings: type[msgspec.Struct] | None = None  # whose fields the function takes as **kwargs
    status: int = 200
    missing: str = ""  # the message of the 404 that a result of None becomes
    cursor: str = "id"  # the items' field that `before` refers to
    sends: str = ""  # for a function that returns a file's content: its name, such as "{label}.svg"

    @property
    def method(self) -> str:
        return self.address.split()[0]

    @property
    def rule(self) -> str:
        return self.address.split()[1]

    @property
    def path(self) -> str:
        """As OpenAPI writes it."""
        return _PATH_PART.sub(r"{\1}", self.rule)

    @cached_property
    def parameters(self) -> abc.Mapping[str, inspect.Parameter]:
        return inspect.signature(self.function).parameters

    @cached_property
    def hints(self) -> dict[str, Any]:
        return get_type_hints(self.function, include_extras=True)

    @cached_property
    def service(self) -> type:
        first = next(iter(self.parameters))
        owner = self.function.__qualname__.partition(".")[0]
        kind: type = self.function.__globals__[owner] if first == "self" else self.hints[first]
        return kind

    @cached_property
    def takes_caller(self) -> bool:
        return self.hints.get("user") in (User, User | None)

    @cached_property
    def path_types(self) -> dict[str, type]:
        names = _PATH_PART.findall(self.rule)
        return {name: int if f"<int:{name}>" in self.rule else str for name in names}

    @cached_property
    def upload(self) -> str | None:
        """The parameter that takes files: a `log` is a path, and `files` are names and contents."""
        return next((name for name in self.takes.split() if name in ("log", "files")), None)

    @property
    def in_query(self) -> bool:
        return self.method in ("GET", "DELETE")

    @cached_property
    def paging(self) -> str | None:
        """The parameter by which the function turns pages; "slice" if it returns all at once."""
        if self.method != "GET" or get_origin(self.hints["return"]) is not list:
            return None
        if "before" in self.parameters:
            return "before"
        return "offset" if "offset" in self.parameters else "slice"

    @cached_property
    def request_type(self) -> type[msgspec.Struct]:
        fields = [self._field(name) for name in self.takes.split() if name != self.upload]
        if self.settings:
            fields += [
                (field.name, _in_json(field.type) | msgspec.UnsetType, msgspec.UNSET)
                for field in msgspec.structs.fields(self.settings)
                if field.name not in self.parameters
            ]
        if self.paging:
            cursor = ("before", int | None, None)
            fields.append(cursor if self.paging == "before" else ("offset", _OFFSET, 0))
            fields.append(("limit", _LIMIT, MAX_PAGE if self.paging == "slice" else 50))
        name = self.name.title().replace("_", "")
        return msgspec.defstruct(name, fields, kw_only=True, forbid_unknown_fields=True)

    @cached_property
    def result_type(self) -> Any:
        """None if the answer is empty or no JSON."""
        result = self.hints["return"]
        if result is NoneType or self.sends:
            return None
        if self.missing:
            return get_args(result)[0]
        return Page[get_args(result)[0]] if get_origin(result) is list else result  # type: ignore[misc]

    def _field(self, name: str) -> tuple[Any, ...]:
        kind, default = _in_json(self.hints[name]), self.parameters[name].default
        if name == "limit":
            kind = _LIMIT
        return (name, kind) if default is inspect.Parameter.empty else (name, kind, default)


def _in_json(kind: Any) -> Any:
    """The JSON form of a parameter that Python callers may give in several."""
    origin, arguments = get_origin(kind), get_args(kind)
    if origin in (Union, UnionType):
        options = [_in_json(option) for option in arguments]
        as_text = (timedelta, date, datetime) if str in options else ()
        return reduce(or_, [one for one in options if one not in as_text])
    if origin in (abc.Iterable, abc.Sequence):
        return GenericAlias(list, (_in_json(arguments[0]),))
    if origin is abc.Mapping:
        return GenericAlias(dict, (str, _in_json(arguments[1])))
    return kind
