"""Every error that the product raises on purpose. Its message is written for the user."""

from collections.abc import Iterable
from dataclasses import dataclass


class EngineError(Exception):
    """A call was refused, and changed nothing."""


class InvalidInput(EngineError):
    """An argument, a setting or a file is wrong."""


class NotFound(EngineError):
    """The process, version, case or other thing that was named does not exist."""


class Conflict(EngineError):
    """The call does not fit the present state, such as completing a task twice."""


class Unavailable(EngineError):
    """The database is locked, full or out of reach. The same call may work later."""


@dataclass(frozen=True, slots=True)
class Problem:
    """One reason why a diagram cannot run."""

    message: str
    element: str | None = None
    file: str | None = None

    def __str__(self) -> str:
        return ": ".join(part for part in (self.file, self.element, self.message) if part)


class InvalidModel(InvalidInput):
    """A deployment was refused. `problems` lists every reason."""

    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = list(problems)
        super().__init__(self.problems)

    def __str__(self) -> str:
        return "The model cannot run:" + "".join(f"\n  - {problem}" for problem in self.problems)


class BusinessError(Exception):
    """Raised by a service handler to take the diagram's error path with this code."""

    def __init__(
        self, code: str, variables: dict[str, object] | None = None, *, message: str | None = None
    ) -> None:
        super().__init__(code)
        self.code = code
        self.message = message  # for the catching event's errorMessageVariable
        self.variables = variables or {}
