"""What a form asks for and shows, whichever modeler it came from."""

from collections.abc import Container, Iterable, Iterator, Mapping
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from engine_ext.core.expressions import Expression
from engine_ext.core.forms.settings import Path, Setting, Text, is_computed, options_of

FieldType = Literal[
    "text", "integer", "number", "boolean", "date", "datetime", "time", "choice", "checklist",
    "file", "files", "list",
]  # fmt: skip
Schema = dict[str, Any]  # JSON Schema, draft 7, without references

MAX_ROWS = 500


class Field(Struct, frozen=True):
    """One input of a task's form. What depends on the case or on other answers is left out."""

    name: str  # with dots, if it is a key of an object
    label: str
    type: FieldType = "text"
    required: bool = False
    choices: tuple[tuple[str, str], ...] = ()  # (value, label)
    read_only: bool = False
    rules: dict[str, Any] = {}  # keywords of JSON Schema, such as "minimum"
    fields: tuple["Field", ...] = ()  # of each row of a list


class Part(Struct, frozen=True, kw_only=True):
    path: Path = ()  # of its value, within the value of the group around it
    label: Text = ""
    help: Text = ""
    required: bool = False
    read_only: Setting = False
    rules: Mapping[str, Setting] = {}
    hidden_if: Expression | None = None
    only_if: Schema | None = None  # which the answers in the group around it must satisfy


class Input(Part, frozen=True, kw_only=True):
    type: FieldType = "text"
    # A "tick" is a box. If it is required it must be ticked, where otherwise "No" is an answer.
    widget: Literal["", "textarea", "radio", "tick", "password", "hidden"] = ""
    default: Setting = None
    options: Setting = None
    formula: Expression | None = None  # which gives its value
    as_text: bool = False  # whether a number or a date is stored as text
    placeholder: str = ""
    prefix: Text = ""
    suffix: Text = ""
    accept: str = ""  # the kinds of file that the browser offers
    mismatch: str = ""  # the author's message for text that does not fit the pattern


class Group(Part, frozen=True, kw_only=True):
    parts: tuple[Part, ...] = ()


class Rows(Group, frozen=True, kw_only=True):
    """A list, each of whose items is filled in with the same parts."""

    at_first: int = 0  # how many empty rows a new list shows
    fixed: bool = False  # whether their number must stay as it is


class Display(Part, frozen=True, kw_only=True):
    kind: Literal["markdown", "image", "table", "separator"]
    content: Setting = None
    columns: Setting = None


class Form(Struct, frozen=True):
    parts: tuple[Part, ...]
    source: bytes = b""  # what it was read from; two versions' forms are compared by it
    reads: frozenset[str] = frozenset()  # the names in its conditions and computed settings
    # These three tell how the diagram around it uses the variables.
    steering: frozenset[str] = frozenset()  # conditions or the task's output mappings read them
    handed_in: frozenset[str] = frozenset()  # the task's input mappings set them
    variable: str | None = None  # which takes all the answers, as one object

    @property
    def fields(self) -> tuple[Field, ...]:
        return _fields(self.parts)

    def watches(self, path: Path) -> bool:
        """Whether an answer here may change what the form shows or accepts."""
        return not self.reads.isdisjoint(("this", "parent", *path))


def only_showing(form: Form, variables: Container[str]) -> Form:
    """The same form, whose fields for these variables write nothing."""

    def closed(part: Part) -> Part:
        if isinstance(part, Group) and not part.path:
            return replace(part, parts=tuple(map(closed, part.parts)))
        if isinstance(part, Input) and part.path[0] in variables:
            return replace(part, read_only=True, required=False, default=None, formula=None)
        return part

    return form if form.variable else replace(form, parts=tuple(map(closed, form.parts)))


def joined(forms: Iterable[Form]) -> Form | None:
    """One form that asks what each of these does, and accepts only what all of them do."""
    distinct = list({form.source: form for form in forms}.values())
    if len(distinct) < 2:
        return distinct[0] if distinct else None
    return Form(
        tuple(part for form in distinct for part in form.parts),
        b"".join(form.source for form in distinct),
        frozenset[str]().union(*(form.reads for form in distinct)),
        frozenset[str]().union(*(form.steering for form in distinct)),
    )


def leaves(parts: Iterable[Part], path: Path = ()) -> Iterator[tuple[Path, Input | Rows]]:
    """The parts that hold a value, without those inside a list's rows."""
    for part in parts:
        if isinstance(part, Input | Rows):
            yield path + part.path, part
        elif isinstance(part, Group):
            yield from leaves(part.parts, path + part.path)


def _fields(parts: Iterable[Part]) -> tuple[Field, ...]:
    found: dict[Path, Field] = {}
    for path, part in leaves(parts):
        name = ".".join(path)
        options = options_of(part.options) if isinstance(part, Input) else {}
        field = Field(
            name,
            part.label if part.label and isinstance(part.label, str) else name,
            part.type if isinstance(part, Input) else "list",
            part.required,
            tuple((text, option.label) for text, option in options.items()),
            part.read_only is True,
            {key: rule for key, rule in part.rules.items() if not is_computed(rule)},
            () if isinstance(part, Input) else _fields(part.parts),
        )
        found.setdefault(path, field)
    return tuple(found.values())
