"""Asks the `choose_version` hooks which version a new case gets, wherever that will run."""

from collections.abc import Callable
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from engine_ext.core.errors import Unavailable
from engine_ext.core.values import own_copy
from engine_ext.db import Database
from engine_ext.runtime.hooks import Choice, Hooks, NewCase, VersionHook
from engine_ext.runtime.step import Step


class HooksAnswer(Struct):
    choice: Choice | None = None
    failure: tuple[VersionHook, Exception] | None = None

    def carry_out(self, step: Step) -> dict[str, Any]:
        """In the case's first step. Returns the variables that the choice sets."""
        step.report_missing_hooks("choose_version")
        if self.failure:
            step.report_failure(*self.failure)
        commands = self.choice and self.choice.commands
        return step.run_hook(lambda: commands) if commands else {}


def ask_hooks(
    db: Database, hooks: Hooks, case: NewCase, check: Callable[[str], object]
) -> HooksAnswer:
    """The first that answers or fails has the last word. `check` refuses a wrong label."""
    for hook in hooks.version_hooks:
        try:
            with db.transaction():
                answer = hook(replace(case, variables=own_copy(case.variables)))
                if answer is not None:
                    choice = Choice(answer) if isinstance(answer, str) else answer
                    check(choice.version)
                    return HooksAnswer(choice)
        except Unavailable:
            raise
        except Exception as error:
            return HooksAnswer(failure=(hook, error))
    return HooksAnswer()
