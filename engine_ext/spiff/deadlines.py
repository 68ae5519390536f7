"""Keeps a running case's deadlines: their accounts, their variables, and what follows them."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any

import msgspec
from SpiffWorkflow.util.task import TaskState

from engine_ext.core.deadlines import (
    ClockRules,
    Deadline,
    DeadlineAccount,
    DeadlineRule,
    Extension,
    NewDate,
    Pause,
)
from engine_ext.core.text import located
from engine_ext.spiff.tokens import Failure, Variables


class DeadlineKeeper:
    def __init__(self, workflow: Any, rules: ClockRules) -> None:
        self._workflow = workflow
        self._rules = rules
        self._accounts: dict[str, DeadlineAccount] = {}

    def states(self) -> list[Deadline]:
        return [self.state(name) for name in self._rules.deadlines]

    def state(self, name: str) -> Deadline:
        rule, now = self._rules.deadlines[name], self._workflow.host.now
        return self._account(rule).state(rule, self._rules.calendar, now)

    def stands_still(self, names: Iterable[str]) -> bool:
        """Whether one of these variables is a deadline that is paused or has not started."""
        rules = self._rules.deadlines
        return any(self._account(rules[name]).recorded is None for name in names if name in rules)

    def guard(self, variables: Variables) -> None:
        for name in self._rules.deadlines:
            if name in variables and variables[name] != self._workflow.data.get(name):
                raise _kept_by_the_engine(name)

    def begin(self) -> None:
        for name in self._rules.deadlines:
            if self._workflow.data.get(name) is not None:
                raise _kept_by_the_engine(name)
        self.update()

    def change(self, name: str, change: Extension | NewDate) -> None:
        """A pause goes on, and moves the new date from here on."""
        account, now = self._account(self._rules.deadlines[name]), self._workflow.host.now
        if pause := account.open_pause:
            pause.ended = now
        account.changes.append(change)
        self.update("Deadline extended" if isinstance(change, Extension) else "Deadline moved")

    def update(self, action: str | None = None) -> None:
        """Starts, pauses and resumes each deadline by where the case stands."""
        workflow, changed = self._workflow, set()
        for name, rule in self._rules.deadlines.items():
            account, now = self._account(rule), workflow.host.now
            account.started = account.started or self._start_of(rule)
            if account.started is None:
                continue
            pause, should_pause = account.open_pause, self._is_at(self._rules.pausing[name])
            if should_pause and not pause:
                account.changes.append(Pause(now))
            elif pause and not should_pause:
                pause.ended = now
            state = self.state(name)
            due = state.due and state.due.astimezone(self._rules.calendar.tzinfo)
            if moved := workflow.data.get(name) != due:
                workflow.steer({name: due})
            # To those who learn from the history, a paused deadline has no date.
            recorded = None if state.status == "paused" else state.due
            if recorded != account.recorded or (moved and action) or name not in self._stored:
                words = action or _action(account, recorded, was_paused=pause is not None)
                account.recorded = recorded
                workflow.host.edited(words, {name: recorded and due})
                changed.add(name)
            self._stored[name] = msgspec.to_builtins(account)
        if changed:
            workflow.follow(changed)

    @property
    def _stored(self) -> Variables:
        stored: Variables = self._workflow.task_tree.internal_data.setdefault("deadlines", {})
        return stored

    def _account(self, rule: DeadlineRule) -> DeadlineAccount:
        name = rule.name
        if name in self._stored and name not in self._accounts:
            self._accounts[name] = msgspec.convert(self._stored[name], DeadlineAccount)
        elif name not in self._accounts:  # the case may be older than the rule
            pauses = self._workflow.host.stays_at(self._rules.pausing[name])
            self._accounts[name] = DeadlineAccount(changes=[*pauses])
        return self._accounts[name]

    def _start_of(self, rule: DeadlineRule) -> datetime | None:
        host = self._workflow.host
        value = self._workflow.data.get(rule.since) if rule.since else host.started_at
        if value is None or value is False or value == "":
            return None
        with located(f"The deadline {rule.name!r} starts at {rule.since!r}"):
            now: datetime = host.now
            return now if value is True else min(self._rules.calendar.moment_of(value), now)

    def _is_at(self, elements: frozenset[str]) -> bool:
        return bool(elements) and any(
            token.parent is not None
            and token.task_spec.element.id in elements
            and not (token.listening and token.task_spec.on_boundary)
            and not token.has_state(TaskState.FINISHED_MASK | TaskState.FUTURE)
            for token in self._workflow.tasks.values()
        )


def _action(account: DeadlineAccount, date: datetime | None, was_paused: bool) -> str:
    if date is None:
        return "Deadline paused"
    if account.recorded:
        return "Deadline moved"
    return "Deadline resumed" if was_paused else "Deadline set"


def _kept_by_the_engine(name: str) -> Failure:
    return Failure(
        f"{name!r} is a deadline, which the engine keeps. An owner can extend or move it."
    )
