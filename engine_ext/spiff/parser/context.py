"""What the parsers of one deployment share: its results so far, and its problems."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Literal

from engine_ext.core.errors import InvalidInput, Problem
from engine_ext.core.expressions import Expression, Script, compile_expression, compile_script
from engine_ext.core.expressions.juel import calls_java
from engine_ext.core.expressions.trusted import unknown_calls
from engine_ext.core.forms import Form
from engine_ext.core.model import DeclaredRetries, Element, Flow
from engine_ext.spiff.parser.documents import Bundle
from engine_ext.spiff.parser.library import CalledVersions
from engine_ext.spiff.parser.xml import Xml, tag, text
from engine_ext.spiff.specs.base import Node
from engine_ext.spiff.specs.mappings import Constant, Value

if TYPE_CHECKING:
    from engine_ext.spiff.specs.calls import CallActivity

_OTHER_LANGUAGES = ("groovy", "javascript", "ecmascript", "ruby", "java", "mvel", "freemarker")
_BUILT_INS = {
    "execution": (
        *("businessKey", "processBusinessKey", "processInstanceId", "eventName"),
        *("id", "activityId", "currentActivityId", "currentActivityName", "tenantId"),
    ),
    "task": ("id", "assignee", "eventName", "name", "taskDefinitionKey"),
}

# Of the rules by which files are read. A stored version keeps the one that it was deployed under.
# The first is that of releases 0.1 and 0.2, in which variables passed more freely.
EDITION = 2

Cause = Literal["invalid", "missing", "language", "untrusted", "unknown name", "unsupported"]


@dataclass(frozen=True, slots=True)
class Refusal(Problem):
    """A problem of an element, with its cause in a word for programs."""

    cause: Cause = "invalid"


@dataclass
class ParseContext:
    bundle: Bundle
    trusted: bool
    stored: bool = False  # the version was deployed before, perhaps by an earlier release
    edition: int = EDITION
    called: CalledVersions | None = None
    outdated: bool = False  # whether the present edition would read these files differently
    problems: list[Problem] = field(default_factory=list)
    objections: list[Problem] = field(default_factory=list)  # these refuse only a deployment
    notes: list[Problem] = field(default_factory=list)
    elements: dict[str, Element] = field(default_factory=dict)
    flows: list[Flow] = field(default_factory=list)
    specs: dict[str, Node] = field(default_factory=dict)
    owners: dict[str, str] = field(default_factory=dict)  # the process of each id
    forms: dict[Xml, Form] = field(default_factory=dict)  # by their task or start event
    read_forms: dict[str, Form | None] = field(default_factory=dict)  # by where they are kept
    embedded_forms: dict[str, dict[str, Xml]] = field(default_factory=dict)  # by file and id
    element_forms: dict[str, Form] = field(default_factory=dict)
    steering: set[str] = field(default_factory=set)  # the variables that conditions read
    retries: dict[tuple[str, str | None], DeclaredRetries] = field(default_factory=dict)
    reads_built_ins: bool = False
    calls: list["CallActivity"] = field(default_factory=list)


@dataclass(frozen=True, slots=True, eq=False)
class Place:
    """Compiles an element's code, and files what is wrong with it under that element.

    What cannot be compiled is replaced by a stand-in, so that the reading finds all problems.
    """

    context: ParseContext
    node: Xml
    file: str
    spares_stored: bool = False

    def refuse(self, message: str, cause: Cause = "invalid") -> None:
        context, problems = self.context, self.context.problems
        if self.spares_stored:
            problems = context.notes if context.stored else context.objections
        problems.append(Refusal(message, self._element, self.file, cause))

    def refuse_unless_stored(self, message: str, cause: Cause = "unsupported") -> None:
        """For what an earlier release took and ignored, since its cases must still finish."""
        self.sparing_stored().refuse(message, cause)

    def sparing_stored(self) -> "Place":
        """The same place, for code that an earlier release did not compile."""
        return replace(self, spares_stored=True)

    def keeps_first_edition(self) -> bool:
        """Ask only where the editions differ for this element."""
        self.context.outdated |= self.context.edition == 1
        return self.context.edition == 1

    def note(self, message: str) -> None:
        self.context.notes.append(Problem(message, self._element, self.file))

    @property
    def _element(self) -> str:
        return self.node.get("id") or f"the {tag(self.node)} on line {self.node.sourceline}"

    def expression(self, source: str, *, feel: bool = False) -> Expression:
        try:
            lenient = source.lstrip().startswith("=") and not self.keeps_first_edition()
            expression = compile_expression(
                source, trusted=self.context.trusted, feel=feel, lenient=lenient
            )
        except InvalidInput as error:
            self.refuse(str(error), _cause(source, partial(compile_expression, feel=feel)))
            return compile_expression("None")
        if expression.language == "python":
            self._check_names(source)
        self.check_built_ins(expression)
        return expression

    def check_built_ins(self, expression: Expression, *, in_listener: bool = False) -> None:
        """Outside a listener, `task` is a variable like any other."""
        known = _BUILT_INS.keys() if in_listener else {"execution"}
        for owner in expression.names & known if expression.language == "juel" else ():
            self.context.reads_built_ins = True
            for name in re.findall(rf"(?<![\w.'\"]){owner}\.(\w+)\b(?!\s*\()", expression.text):
                if name not in _BUILT_INS[owner]:
                    message = f"There is no {owner}.{name}, only {', '.join(_BUILT_INS[owner])}."
                    self.refuse_unless_stored(message, "unknown name")

    def _check_names(self, source: str) -> None:
        """Without trust, compiling has checked them."""
        if self.context.trusted and (names := unknown_calls(source)):
            message = f"There is no function {', '.join(names)}. Import it, or use a service task."
            self.refuse_unless_stored(message, "unknown name")

    def runs(self, language: str, resource: str | None, what: str) -> bool:
        """Refuses a script that is in another language or another file."""
        if language not in ("feel", "juel", "python"):
            message = f"{what} in {language or 'this form'} cannot run. Use Python, ${{…}} or FEEL."
            self.refuse(message, "language")
        elif resource:
            self.refuse_unless_stored(
                f"{what} in another file cannot run. Write it in the diagram."
            )
        return language in ("feel", "juel", "python")

    def formal(self, node: Xml | None) -> Expression | None:
        """The expression in an element that may state its language."""
        source = text(node)
        if node is None or not source:
            return None
        if source.lower() in ("true", "false", "true()", "false()"):
            return self.expression(source.removesuffix("()").title())
        stated = node.get("language", "").lower()
        if any(name in stated for name in _OTHER_LANGUAGES) and source[:2] not in ("${", "#{"):
            self.runs(stated, None, "An expression")
            return compile_expression("None")
        language = stated or node.getroottree().getroot().get("expressionLanguage", "").lower()
        expression = self.expression(source, feel="feel" in language)
        self.context.steering |= expression.names
        return expression

    def script(self, source: str) -> Script:
        try:
            script = compile_script(source, trusted=self.context.trusted)
        except InvalidInput as error:
            self.refuse(str(error), _cause(source, compile_script))
            return compile_script("")
        self._check_names(source)
        return script

    def template(self, source: str) -> Value:
        """Camunda 7: plain text, unless it holds `${…}`."""
        if "${" not in source and "#{" not in source:
            return Constant(source)
        if source.strip()[:2] in ("${", "#{"):
            return self.expression(source)
        return self.expression("${''}" + source)  # never to be taken for Python or FEEL

    def feel_or_text(self, source: str) -> Value:
        """Camunda 8: plain text, unless it begins with `=`."""
        return self.expression(source) if source.startswith("=") else Constant(source)


def _cause(source: str, compiler: Callable[..., object]) -> Cause:
    """Why the source does not compile."""
    try:
        compiler(source, trusted=True)
    except InvalidInput:
        return "language" if calls_java(source) else "invalid"
    return "untrusted"
