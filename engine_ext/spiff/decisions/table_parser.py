"""Reads one `decisionTable` element."""

from collections.abc import Callable

from lxml.etree import _Element

from engine_ext.core.errors import EngineError, InvalidInput
from engine_ext.core.expressions import Expression
from engine_ext.spiff.decisions.cells import Compiler, Reading, Source
from engine_ext.spiff.decisions.decision import tests_for_null, value_of
from engine_ext.spiff.decisions.item_types import FROM_TEXT, AllowedValues, listed_texts
from engine_ext.spiff.decisions.table import (
    AGGREGATIONS,
    BY_PRIORITY,
    MULTIPLE_HIT,
    SINGLE_HIT,
    Cell,
    DecisionTable,
    Input,
    Output,
    Rule,
)

MAX_CELLS = 200_000
MAX_LABEL = 40

Complain = Callable[[_Element, str], None]

_INPUT_VARIABLE = "{http://camunda.org/schema/1.0/dmn}inputVariable"
_FROM_TEXT = {
    **dict.fromkeys(("number", "integer", "long", "double"), FROM_TEXT[int]),
    "boolean": FROM_TEXT[bool],
}


class TableParser:
    def __init__(self, table: _Element, variable: str, reading: Reading, report: Complain) -> None:
        self._checks_values = not reading.first_edition
        self._table = table
        self._variable = variable
        self._report = report
        self._inputs = table.findall("{*}input")
        self._outputs = table.findall("{*}output")
        self._rules = table.findall("{*}rule")
        if len(self._rules) * (len(self._inputs) + len(self._outputs)) > MAX_CELLS:
            raise InvalidInput(f"The table has more than {MAX_CELLS:,} cells.")
        aliases = [column.get(_INPUT_VARIABLE) or "cellInput" for column in self._inputs]
        self._tests = [
            [*map(Source.of, rule.findall("{*}inputEntry"), aliases)] for rule in self._rules
        ]
        values = table.iter("{*}inputExpression", "{*}outputEntry", "{*}defaultOutputEntry")
        sources = [*map(Source.of, values), *(cell for row in self._tests for cell in row)]
        self._compiler = Compiler(table, filter(None, sources), reading)
        self._cells: dict[tuple[Input, Source], Cell] = {}

    def read(self) -> DecisionTable:
        stated = self._table.get("hitPolicy")
        policy = (stated or "UNIQUE").upper().replace("_", " ")
        aggregation = self._table.get("aggregation", "").upper() if policy == "COLLECT" else ""
        inputs = [self._input(index, column) for index, column in enumerate(self._inputs)]
        outputs = tuple(self._output(column, policy) for column in self._outputs)
        rules = [self._rule(index, rule, inputs) for index, rule in enumerate(self._rules)]
        self._check(policy, aggregation, outputs)
        # Tables made for SpiffWorkflow state no policy and end with a row that matches anything.
        # Under UNIQUE no other row could ever fire, so it can only mean "otherwise".
        otherwise = rules.pop() if not stated and rules and not rules[-1].cells else None
        limited = tuple(column for column in inputs if column.allowed and column.expression)
        return DecisionTable(policy, aggregation or None, outputs, tuple(rules), otherwise, limited)

    def _check(self, policy: str, aggregation: str, outputs: tuple[Output, ...]) -> None:
        policies = (*SINGLE_HIT, *MULTIPLE_HIT)
        names = [output.name for output in outputs]
        for wrong, message in (
            (policy not in policies, f"The hit policy must be one of {', '.join(policies)}."),
            (not outputs, "The table has no output column."),
            (len(set(names)) < len(names), "Each output column needs a name of its own."),
            (
                aggregation and aggregation not in AGGREGATIONS,
                f"The aggregation must be one of {', '.join(AGGREGATIONS)}.",
            ),
            (aggregation and len(outputs) > 1, f"{aggregation} needs a single output column."),
            (
                policy in BY_PRIORITY and not any(output.priorities for output in outputs),
                f"{policy} needs an output's values, listed from the highest priority down.",
            ),
        ):
            if wrong:
                self._report(self._table, message)

    def _compile(self, source: Source | None, element: _Element, place: str) -> Expression | None:
        try:
            return self._compiler.compile(source) if source else None
        except InvalidInput as error:
            self._report(element, f"{place}: {error}")
            return None

    def _input(self, index: int, column: _Element) -> Input:
        element = column.find("{*}inputExpression")
        label = column.get("label", "").strip()
        tests = [cell.text for row in self._tests for cell in row[index : index + 1] if cell]
        source = Source.of(element)
        if not source and tests:
            if label and "`" not in label:  # SpiffWorkflow takes the label for a variable's name
                source = Source(f"`{label}`", "feel")
            else:
                self._report(column, f"Input {index + 1} has no expression.")
        kind = "" if element is None else element.get("typeRef", "").rpartition(":")[2]
        return Input(
            self._compile(source, column, f"Input {index + 1}"),
            _FROM_TEXT.get(kind),
            optional=any(map(tests_for_null, tests)),
            allowed=self._allowed(column.find("{*}inputValues"), f"input {index + 1}"),
        )

    def _allowed(self, element: _Element | None, column: str) -> AllowedValues | None:
        if element is None or not self._checks_values or not (values := Source.of(element)):
            return None
        try:
            tests = self._compiler.compile_values(values.text, tested="?")
        except InvalidInput as error:
            self._report(element, f"The values of {column}: {error}")
            return None
        return AllowedValues(tests, listed_texts(values.text))

    def _output(self, column: _Element, policy: str) -> Output:
        name = column.get("name", "").strip() or column.get("label", "").strip() or self._variable
        if name.count(".") > 20:
            self._report(column, "An output's name has more than 20 dots.")
        default = Source.of(column.find("{*}defaultOutputEntry"))
        values = Source.of(column.find("{*}outputValues"))
        priorities = []
        if values and policy in BY_PRIORITY:
            try:
                priorities = value_of(self._compiler.compile_values(f"[{values.text}]"), {}, None)
            except EngineError as error:
                self._report(column, f"The values of {name!r}: {error}")
        return Output(
            name,
            self._compile(default, column, f"The default of {name!r}"),
            priorities,
            self._allowed(column.find("{*}outputValues"), repr(name)),
        )

    def _rule(self, index: int, element: _Element, inputs: list[Input]) -> Rule:
        row = index + 1
        entries = element.findall("{*}outputEntry")
        for kind, found, wanted in (
            ("input", len(element.findall("{*}inputEntry")), len(inputs)),
            ("output", len(entries), len(self._outputs)),
        ):
            if found != wanted:
                self._report(element, f"Row {row} has {found} {kind} cells for {wanted} columns.")
        cells = []
        for number, (column, source) in enumerate(zip(inputs, self._tests[index], strict=False), 1):
            if source and (tests := self._compile(source, element, f"Row {row}, input {number}")):
                cells.append(self._cell(column, source, tests))
        outputs = tuple(
            self._compile(Source.of(entry), element, f"Row {row}, output {number}")
            for number, entry in enumerate(entries, 1)
        )
        identifier = element.get("id") or f"rule_{row}"
        return Rule(identifier, _label(element) or identifier, row, tuple(cells), outputs)

    def _cell(self, column: Input, source: Source, tests: Expression) -> Cell:
        if (column, source) not in self._cells:
            self._cells[column, source] = Cell(column, tests, listed_texts(source.text))
        return self._cells[column, source]


def _label(rule: _Element) -> str | None:
    notes = (*rule.findall("{*}description"), *rule.findall("{*}annotationEntry/{*}text"))
    texts = (" ".join((note.text or "").split()) for note in notes)
    return next((text for text in texts if 0 < len(text) <= MAX_LABEL), None)
