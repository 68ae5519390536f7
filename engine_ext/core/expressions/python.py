"""Reads Python into the evaluator's tree, and refuses what a diagram may not do."""

import ast
import copy
import io
import re
import textwrap
import tokenize
from collections.abc import Sized
from contextlib import suppress
from typing import Any, NoReturn

from engine_ext.core.expressions import functions
from engine_ext.core.expressions.evaluator import Evaluator
from engine_ext.core.expressions.limits import Refused, check_number
from engine_ext.core.expressions.nodes import INPUT, Apply, Closure, IsSet, Now, check_nesting
from engine_ext.core.expressions.operators import OPERATORS

INPUT_NAME = "dmninputexpr"  # stands for `?`, as in SpiffWorkflow's own tables

_STRING_OR_INPUT = re.compile(r""""(?:\\.|[^"\\])*"?|'(?:\\.|[^'\\])*'?|\?""")
_UNCHANGED = (
    *(ast.Module, ast.Assign, ast.If, ast.Pass, ast.Delete),
    *(ast.BoolOp, ast.UnaryOp, ast.IfExp, ast.Subscript, ast.Slice, ast.Dict, ast.DictComp),
    *(ast.ListComp, ast.boolop, ast.unaryop, ast.cmpop, ast.expr_context),
)
_REASONS: dict[type, str] = {
    **dict.fromkeys((ast.Import, ast.ImportFrom), "imports are not allowed"),
    **dict.fromkeys((ast.For, ast.While), "loops are not allowed; use a comprehension"),
    **dict.fromkeys((ast.FunctionDef, ast.Lambda), "functions cannot be defined"),
    ast.NamedExpr: "':=' is not allowed",
    ast.Starred: "'*' can only unpack into a list",
}
_CHANGING = {"add", "append", "clear", "extend", "insert", "pop", "remove", "reverse"}
_CHANGING |= {"discard", "setdefault", "sort", "update"}
_EFFORT = {"format": 80, "datetime.strptime": 100, "sorted": 10}
_CONVERSIONS: dict[int, functions.Function] = {ord("r"): repr, ord("a"): ascii, ord("s"): str}


def parse_expression(text: str) -> ast.expr:
    try:
        return ast.parse(text, mode="eval").body
    except SyntaxError as error:
        if "\n" in text:  # a condition wrapped over lines in the modeler
            with suppress(SyntaxError):
                return ast.parse(f"({text}\n)", mode="eval").body
        code = " ".join(token for token in _tokens(text) if token[-1:] not in "'\"")
        if re.search(r"& &|\| \||!(?!=)|== =", code):
            raise SyntaxError("in Python write and, or, not and ==; or put it in ${…}") from None
        if "=" in code.split():
            raise SyntaxError("'=' assigns in Python; compare with '=='") from None
        raise SyntaxError(error.msg) from None


def parse_script(text: str) -> ast.Module:
    try:
        return ast.parse(textwrap.dedent(text))
    except SyntaxError as error:
        if text[:1].isspace():  # XML often indents only the first line
            with suppress(SyntaxError):
                return ast.parse(text.lstrip(" \t"))
        raise SyntaxError(f"line {error.lineno}: {error.msg}") from None


def parse_tests(text: str) -> ast.expr:
    """A cell of a Python decision table: `3`, `> 3`, `1 < ? < 5`, `9, 10` or `not(3)`."""
    source = _STRING_OR_INPUT.sub(
        lambda m: f" {INPUT_NAME} " if m[0] == "?" else m[0], text
    ).strip()
    if re.match(r"[<>]|[=!]=|(not\s+in|in|is)\b", source):
        source = f"{INPUT_NAME} {source}"
    return _as_test(parse_expression(source))


def _as_test(node: ast.expr) -> ast.expr:
    if isinstance(node, ast.Tuple) and len(node.elts) > 1:
        return ast.BoolOp(ast.Or(), [_as_test(item) for item in node.elts])
    if any(isinstance(part, ast.Name) and part.id == INPUT_NAME for part in ast.walk(node)):
        return node
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
        return ast.UnaryOp(ast.Not(), _as_test(node.operand))
    return ast.Compare(ast.Name(INPUT_NAME, ast.Load()), [ast.Eq()], [node])


def _tokens(text: str) -> list[str]:
    found = []
    with suppress(tokenize.TokenError, SyntaxError):
        for token in tokenize.generate_tokens(io.StringIO(text).readline):
            found.append(token.string)
    return found


def restrict(tree: ast.AST) -> Any:
    """Rewrites the tree for the evaluator, with every call bound to an allowed function."""
    check_nesting(tree)
    return _Restrictor().visit(tree)


def dotted_name(node: ast.expr) -> str:
    if isinstance(node, ast.Attribute):
        return f"{dotted_name(node.value)}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else ""


class _Restrictor(ast.NodeTransformer):
    def __init__(self) -> None:
        self._constants = Evaluator({})  # one budget for all constants of a text
        self._line = 0

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.stmt):
            self._line = node.lineno
        return super().visit(node)

    def _refuse(self, reason: str) -> NoReturn:
        raise Refused(f"line {self._line}: {reason}" if self._line else reason)

    def generic_visit(self, node: ast.AST) -> ast.AST:
        if not isinstance(node, _UNCHANGED):
            kind = type(node)
            self._refuse(_REASONS.get(kind, f"Python's {kind.__name__} is not allowed"))
        return super().generic_visit(node)

    def visit_Constant(self, node: ast.Constant) -> ast.expr:
        if isinstance(node.value, complex) or node.value is ...:
            self._refuse(f"{node.value!r} is not a value that a variable can hold")
        check_number(node.value)
        return node

    def visit_Name(self, node: ast.Name) -> ast.expr:
        if node.id.startswith("__"):
            self._refuse(f"the name {node.id!r} is not allowed")
        if node.id in functions.CONSTANTS:
            if not isinstance(node.ctx, ast.Load):
                self._refuse(f"{node.id!r} is a constant")
            return ast.Constant(functions.CONSTANTS[node.id])
        return ast.Name(INPUT, node.ctx) if node.id == INPUT_NAME else node

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        if node.attr.startswith("__"):
            self._refuse(f"the attribute {node.attr!r} is not allowed")
        if (name := dotted_name(node)) in functions.CONSTANTS:
            return ast.Constant(functions.CONSTANTS[name])
        if node.attr == "hex" and ast.unparse(node.value) == "uuid.uuid4()":
            return Apply(lambda text: text.replace("-", ""), self.visit(node.value))
        if isinstance(node.ctx, ast.Load):
            return ast.Attribute(self.visit(node.value), node.attr, node.ctx)
        return ast.Subscript(self._place(node.value), ast.Constant(node.attr), node.ctx)

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        if isinstance(node.ctx, ast.Load):
            return self.generic_visit(node)
        return ast.Subscript(self._place(node.value), self.visit(node.slice), node.ctx)

    def _place(self, node: ast.expr) -> Any:
        """What holds the item being assigned. It is replaced by a changed copy."""
        if not isinstance(node, ast.Name | ast.Attribute | ast.Subscript):
            self._refuse("only a variable, or a part of one, can be assigned")
        node.ctx = ast.Store()
        return self.visit(node)

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.stmt:
        before = copy.deepcopy(node.target)
        before.ctx = ast.Load()
        value = self.visit(ast.BinOp(before, node.op, node.value))
        return ast.Assign([self.visit(node.target)], value, lineno=node.lineno)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.stmt:
        if node.value is None:
            self._refuse("this line assigns nothing")
        return ast.Assign([self.visit(node.target)], self.visit(node.value), lineno=node.lineno)

    def visit_Expr(self, node: ast.Expr) -> ast.stmt:
        value = node.value
        prints = isinstance(value, ast.Call) and dotted_name(value.func) == "print"
        node.value = self.visit(value)
        if not prints and not isinstance(value, ast.Constant | ast.Subscript):  # `xs[0]` checks
            self._refuse("this line assigns nothing")
        return node

    def _visit_display(self, node: ast.List | ast.Tuple | ast.Set) -> ast.expr:
        reads = isinstance(node, ast.Set) or isinstance(node.ctx, ast.Load)
        if not isinstance(node, ast.Set) and isinstance(node.ctx, ast.Del):
            self._refuse("write del without brackets")
        node.elts = [
            ast.Starred(self.visit(item.value), item.ctx)
            if reads and isinstance(item, ast.Starred)
            else self.visit(item)
            for item in node.elts
        ]
        return node

    visit_List = visit_Tuple = visit_Set = _visit_display  # noqa: N815

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        if type(node.op) not in OPERATORS:
            self._refuse("the operator '@' is not allowed")
        return self._apply(OPERATORS[type(node.op)], self.visit(node.left), self.visit(node.right))

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        match node:
            case ast.Compare(
                ast.Constant(str(name)),
                [ast.In() | ast.NotIn() as operator],
                [ast.Call(ast.Name("locals" | "globals"), [], [])],
            ):
                is_set = IsSet(name, ast.Load())
                return is_set if isinstance(operator, ast.In) else ast.UnaryOp(ast.Not(), is_set)
        operands = [*map(self.visit, node.comparators)]
        for kind, operand in zip(node.ops, operands, strict=True):
            value = operand.value if isinstance(operand, ast.Constant) else None
            if isinstance(kind, ast.Is | ast.IsNot) and not isinstance(value, bool | None):
                self._refuse("'is' is for None, True and False; compare with '=='")
        return ast.Compare(self.visit(node.left), node.ops, operands)

    def visit_comprehension(self, node: ast.comprehension) -> ast.AST:
        if node.is_async:
            self._refuse("'async' is not allowed")
        return super().generic_visit(node)

    def visit_GeneratorExp(self, node: ast.GeneratorExp) -> Any:
        return self.visit(ast.ListComp(node.elt, node.generators))

    def visit_SetComp(self, node: ast.SetComp) -> ast.expr:
        return Apply(
            functions.FUNCTIONS["set"], self.visit(ast.ListComp(node.elt, node.generators))
        )

    def visit_JoinedStr(self, node: ast.JoinedStr) -> ast.expr:
        return self._apply(lambda *parts: "".join(parts), *map(self.visit, node.values))

    def visit_FormattedValue(self, node: ast.FormattedValue) -> ast.expr:
        value = self.visit(node.value)
        if node.conversion in _CONVERSIONS:
            value = Apply(_CONVERSIONS[node.conversion], value)
        specification = self.visit(node.format_spec or ast.Constant(""))
        return self._apply(functions.format_value, value, specification)

    def visit_Call(self, node: ast.Call) -> ast.expr:
        name = dotted_name(node.func)
        if name == "time.strftime" and len(node.args) == 1:  # of the module, or of a variable
            own = ast.IfExp(IsSet("time", ast.Load()), ast.Name("time", ast.Load()), Now())
            return Apply(functions.method("strftime"), own, self.visit(node.args[0]))
        if name not in functions.FUNCTIONS and name not in functions.CLOCK_FUNCTIONS:
            name = re.sub(r"^(datetime|decimal|math|zoneinfo)\.", "", name)
        if name in functions.CLOCK_FUNCTIONS:
            function, args = functions.CLOCK_FUNCTIONS[name], [Now()]
        elif name in functions.FUNCTIONS:
            function, args = functions.FUNCTIONS[name], []
        elif isinstance(node.func, ast.Attribute):
            args = [self.visit(node.func.value)]
            function, name = self._method(node.func.attr), node.func.attr
        else:
            self.visit(node.func)
            self._refuse(f"there is no function {name or ast.unparse(node.func)}()")
        args += map(self.visit, node.args)
        if node.keywords:
            keywords = [self._keyword(name, word) for word in node.keywords]
            return Apply(function, *args, keywords=keywords, effort=_EFFORT.get(name, 1))
        if name in ("len", "get"):
            return Apply(function, *args, looks_up=True)
        if name == "print":
            return Apply(function, *args)
        return self._apply(function, *args, effort=_EFFORT.get(name, 1))

    def _method(self, name: str) -> functions.Function:
        if name in _CHANGING:
            self._refuse(
                f"{name}() would change a value in place; assign a new one, as in xs = xs + [x]"
            )
        if name not in functions.METHOD_NAMES:
            self._refuse(f"the method {name}() is not allowed")
        return functions.method(name)

    def _keyword(self, function: str, word: ast.keyword) -> ast.keyword:
        if word.arg is None:
            self._refuse("'**' can only unpack into a dict")
        if word.arg != "key" or function not in ("min", "max", "sorted"):
            return ast.keyword(word.arg, self.visit(word.value))
        if isinstance(word.value, ast.Lambda):
            parameters = [parameter.arg for parameter in word.value.args.args]
            return ast.keyword("key", Closure(parameters, self.visit(word.value.body)))
        call = ast.Call(word.value, [ast.Name(INPUT, ast.Load())], [])
        return ast.keyword("key", Closure([INPUT], self.visit(call)))

    def _apply(self, function: functions.Function, *args: ast.expr, effort: int = 1) -> ast.expr:
        """Works constants out now: it saves time, and finds `9**9**9` at deployment."""
        call = Apply(function, *args, effort=effort)
        if not all(map(_is_constant, args)):
            return call
        try:
            value = self._constants.value_of(call)
        except Refused as refusal:
            self._refuse(str(refusal))
        except Exception:  # it fails when it runs, if its branch is ever taken
            return call
        keeps = not isinstance(value, Sized) or (isinstance(value, str) and len(value) < 1000)
        return ast.Constant(value) if keeps else call


def _is_constant(node: ast.expr) -> bool:
    if isinstance(node, ast.List | ast.Tuple):
        return all(map(_is_constant, node.elts))
    return isinstance(node.operand if isinstance(node, ast.UnaryOp) else node, ast.Constant)
