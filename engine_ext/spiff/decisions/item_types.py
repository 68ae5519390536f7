"""The types that a DMN file declares, and the values that a type or a column allows."""

import ast
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta
from functools import partial
from typing import Any

from lxml.etree import _Element
from msgspec import Struct

from engine_ext.core.errors import InvalidInput
from engine_ext.core.expressions import Expression, compile_cell, feel_time
from engine_ext.core.expressions.evaluator import Visible
from engine_ext.core.expressions.feel import Setting
from engine_ext.core.expressions.feel_functions import TYPES
from engine_ext.core.expressions.feel_operators import as_list
from engine_ext.core.expressions.nodes import Embedded, Let, NameOrNull
from engine_ext.core.expressions.operators import describe
from engine_ext.spiff.decisions.cells import Source

_TEXTS = re.compile(r'"[^"\\]*"(?:\s*,\s*"[^"\\]*")*')
_VALUE = "the value to check"
_BUILT_IN = TYPES | {
    "dateTime": TYPES["date and time"],
    "dayTimeDuration": TYPES["days and time duration"],
    "yearMonthDuration": TYPES["years and months duration"],
}


def _number(text: str) -> Any:
    for read in (int, float):
        with suppress(ValueError):
            return read(text)
    return text


# A form may send a number or a boolean as text, and JSON has no other way to send a time.
FROM_TEXT: dict[type, Callable[[str], Any]] = {
    int: _number,
    bool: lambda text: {"true": True, "false": False}.get(text.lower(), text),
    date: feel_time.to_date,
    time: feel_time.to_time,
    datetime: feel_time.to_date_and_time,
    timedelta: feel_time.to_duration,
    feel_time.Months: feel_time.to_duration,
}


def listed_texts(tests: str) -> frozenset[str] | None:
    """Where unary tests only list texts, a look-up answers them."""
    return frozenset(tests.split('"')[1::2]) if _TEXTS.fullmatch(tests) else None


class AllowedValues(Struct, frozen=True):
    tests: Expression
    texts: frozenset[str] | None

    def hold(self, value: Any, variables: Mapping[str, Any], now: datetime | None) -> bool:
        """Of a list, each item must be allowed."""
        if self.texts is not None and type(value) is str:
            return value in self.texts
        if self.tests.accepts(value, variables, now):
            return True
        if type(value) is not list:
            return False
        each = Visible.bounding(variables, now)
        return all(self.tests.accepts(item, each, now) for item in value)

    def __str__(self) -> str:
        return f"its allowed values, `{' '.join(self.tests.text.split()):.120}`"


@dataclass(eq=False)
class ItemType:
    name: str
    kinds: tuple[type, ...] = ()  # none: any
    base: "ItemType | None" = None
    components: dict[str, "ItemType"] = field(default_factory=dict)
    is_collection: bool = False
    allowed: AllowedValues | None = None  # of the value, or of each item of a collection
    constraint: AllowedValues | None = None  # of the whole

    def fit(self, from_case: bool, value: Any, visible: Visible) -> Any:
        """The value as this type takes it, or a TypeError. Null is of every type.

        A value `from_case` may lack components, and may be text that stands for another kind.
        """
        visible.spend_on_cell()
        if value is None:
            return None
        if self.is_collection:
            value = [self._fit_one(from_case, item, visible) for item in as_list(value)]
        else:
            value = self._fit_one(from_case, value, visible)
        if self.constraint and not self.constraint.tests.accepts(value, visible):
            raise TypeError(f"a value of {self.name} is not among {self.constraint}")
        return value

    def _fit_one(self, from_case: bool, value: Any, visible: Visible) -> Any:
        visible.spend_on_cell()
        if self.base:
            value = self.base.fit(from_case, value, visible)
        elif self.kinds and value is not None:
            value = self._of_kind(from_case, value)
        if value is None:
            return None
        for name, component in self.components.items():
            if name not in value and not from_case:
                raise TypeError(f"a value of {self.name} lacks {name!r}")
            if (fitted := component.fit(from_case, value.get(name), visible)) is not value.get(
                name
            ):
                visible.spend_on_cell(len(value) // 50)
                value = {**value, name: fitted}
        if self.allowed and not self.allowed.hold(value, visible, None):
            raise TypeError(f"a value of {self.name} is not among {self.allowed}")
        return value

    def _of_kind(self, from_case: bool, value: Any) -> Any:
        if type(value) in self.kinds:
            return value
        if self.kinds == (list,):
            return as_list(value)
        if type(value) is list and len(value) == 1:
            value = value[0]
        if type(value) is date and self.kinds == (datetime,):
            return datetime.combine(value, time(), UTC)
        if from_case and type(value) is datetime and self.kinds == (date,):
            return value.date()
        if from_case and type(value) is str and len(value) < 100:
            for read in filter(None, map(FROM_TEXT.get, self.kinds)):
                with suppress(InvalidInput, ValueError):
                    value = read(value)
        if value is not None and type(value) not in self.kinds:
            raise TypeError(f"{describe(value)} is not of the type {self.name}")
        return value

    def surely_holds(self, value: Any, depth: int = 4) -> bool:
        """A quick yes for most values, whose type is built in, lists texts or is made of such."""
        if self.is_collection or self.constraint or not depth:
            return False
        if self.allowed and not (type(value) is str and value in (self.allowed.texts or ())):
            return False
        if self.base:
            return self.base.surely_holds(value, depth - 1)
        if type(value) not in self.kinds:
            return False
        for name, component in self.components.items():
            if not component.surely_holds(value.get(name), depth - 1):
                return False
        return True

    def around(self, node: ast.expr, *, from_case: bool = False) -> ast.expr:
        """The tree that gives `node`'s value as this type takes it."""
        fit = partial(self.fit, from_case)
        return Let([_VALUE], [node], Embedded(lambda visible, _: fit(visible[_VALUE], visible), 0))


class Typed:
    """A variable's declared type."""

    def __init__(self, name: str, declared: ItemType, *, from_case: bool) -> None:
        self.name = name
        tree = declared.around(NameOrNull(name, ast.Load()), from_case=from_case)
        self._check = Expression(name, "feel", tree)
        self._declared = declared

    def fit(self, value: Any, now: datetime | None) -> Any:
        if self._declared.surely_holds(value):
            return value
        return self._check.value({self.name: value}, now)


class ItemTypes:
    """Reads an item definition on first use, so a faulty one that nothing uses does no harm."""

    def __init__(self, root: _Element, setting: Setting) -> None:
        self._setting = setting
        self._elements = {each.get("name"): each for each in root.iterfind("{*}itemDefinition")}
        self._known: dict[str, ItemType] = {}

    def of(self, *elements: _Element | None) -> ItemType | None:
        """The first type that these elements name. Only the standard holds values to their type."""
        if self._setting.dialect != "standard":
            return None
        names = (element.get("typeRef") for element in elements if element is not None)
        return self._named(next(filter(None, names), ""))

    def _named(self, reference: str) -> ItemType | None:
        """None for `Any`, and for a type of which the file says nothing."""
        name = reference.strip()
        name = name if name in self._elements else re.sub(r"^\w+[:.]", "", name)
        if name not in self._elements:
            return ItemType(name, _BUILT_IN[name]) if name in _BUILT_IN else None
        if name not in self._known:
            self._known[name] = ItemType(name)  # before it is read, since it may refer to itself
            self._read(self._known[name], self._elements[name])
        return self._known[name]

    def _read(self, item: ItemType, element: _Element) -> ItemType:
        item.is_collection = element.get("isCollection") == "true"
        item.allowed = self._allowed(element.find("{*}allowedValues"))
        item.constraint = self._allowed(element.find("{*}typeConstraint"))
        for part in element.iterfind("{*}itemComponent"):
            name = part.get("name", "")
            item.components[name] = self._read(ItemType(f"{item.name}.{name}"), part)
        if item.components:
            item.kinds = (dict,)
        elif base := self._named(element.findtext("{*}typeRef") or ""):
            if base is item or base.name not in self._elements:  # a file may restate `number`
                item.kinds = _BUILT_IN.get(base.name, ())
            else:
                item.base = base
        return item

    def _allowed(self, element: _Element | None) -> AllowedValues | None:
        if not (source := Source.of(element)):
            return None
        tests = compile_cell(source.text, "feel", tested="?", setting=self._setting)
        return AllowedValues(tests, listed_texts(source.text))
