"""The form files of one deployment, and the links by which a diagram finds them."""

import re
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from engine_ext.spiff.forms.camunda_forms import is_camunda_form
from engine_ext.spiff.forms.reader import read_json

LIBRARY = "library/"  # begins the name of a file that came from an earlier deployment

_FROM_LIBRARY = re.compile(f"(?:{LIBRARY}([^/]+)/)*")


class Link(NamedTuple):
    """How a diagram names something that another file holds."""

    kind: Literal["decision", "form", "file"]
    name: str

    @classmethod
    def to_file(cls, path: str) -> "Link":
        return cls("file", base_name(path).casefold())


def base_name(path: str) -> str:
    return re.split(r"[/\\]", path)[-1]


def home_of(file: str, main: str) -> str:
    """The process with which the file was deployed.

    >>> home_of("rules.dmn", "permit"), home_of("library/fees/rules.dmn", "permit")
    ('permit', 'fees')
    """
    found = _FROM_LIBRARY.match(file)
    return (found and found[1]) or main


def is_form_file(name: str, content: bytes) -> bool:
    first = content[:1000].lstrip(b" \t\r\n\0\xef\xbb\xbf\xff\xfe")[:1]
    return first == b"{" or (first != b"<" and name.lower().endswith((".form", ".json")))


class FormFile(NamedTuple):
    name: str
    content: bytes
    document: Any

    @classmethod
    def read(cls, name: str, content: bytes) -> "FormFile":
        """Raises InvalidInput."""
        return cls(name, content, read_json(content))

    @property
    def links(self) -> set[Link]:
        own_id = self.document.get("id") if is_camunda_form(self.document) else None
        return {Link.to_file(self.name), *([Link("form", str(own_id))] if own_id else ())}


def find(files: Mapping[str, FormFile], link: Link, home: str, main: str) -> FormFile | None:
    """Among the process's own files: two processes may each have their schema.json."""
    own = (file for file in files.values() if home_of(file.name, main) == home)
    return next((file for file in own if link in file.links), None)
