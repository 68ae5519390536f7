"""Python, `${…}` and FEEL, on one evaluator that runs no arbitrary code."""

from engine_ext.core.expressions.compiled import (
    Expression,
    ExpressionError,
    Language,
    Script,
    compile_cell,
    compile_expression,
    compile_script,
)

__all__ = [
    "Expression",
    "ExpressionError",
    "Language",
    "Script",
    "compile_cell",
    "compile_expression",
    "compile_script",
]
