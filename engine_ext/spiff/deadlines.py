"""Keeps a running case's deadlines: their accounts, their variables, and what follows them."""

from collections.abc import Iterable, Iterator, Set
from contextlib import contextmanager, suppress
from datetime import datetime
from typing import Any

import msgspec
from SpiffWorkflow.util.task import TaskState

from engine_ext.core.calendars import Calendar
from engine_ext.core.deadlines import (
    ClockRules,
    Deadline,
    DeadlineAccount,
    DeadlineRule,
    Extension,
    NewDate,
)
from engine_ext.core.errors import InvalidInput
from engine_ext.core.terms import parse_term
from engine_ext.spiff.tokens import Failure, Variables


class DeadlineKeeper:
    def __init__(self, workflow: Any, rules: ClockRules) -> None:
        self._workflow = workflow
        self._rules = rules
        self._accounts: dict[str, DeadlineAccount] = {}
        self._as_of: datetime | None = None
        self._seen_until: dict[str, datetime | None] = {}  # before this step

    def states(self) -> list[Deadline]:
        """For a look at the case, which may not have been updated since a rule was defined."""
        for rule in self._rules.deadlines.values():
            self._start_or_stop(rule)
        return [self.state(name) for name in self._rules.deadlines]

    def state(self, name: str) -> Deadline:
        rule, now = self._rules.deadlines[name], self._workflow.host.now
        return self._account(name).state(rule, self._rules.calendar, now)

    def stands_still(self, names: Iterable[str]) -> bool:
        """Whether one of these variables is a deadline that is not running."""
        return any(each.recorded is None or each.stopped for each in self._accounts_of(names))

    def will_go_on(self, names: Iterable[str]) -> bool:
        """Whether one of these variables is a deadline that is paused or has not started."""
        return any(each.recorded is None for each in self._accounts_of(names))

    def writable(self, variables: Variables) -> Variables:
        """Fails on what would set a deadline, or could not start one.

        A deadline that comes back unchanged is left out, as it may have moved by the time that the
        history records the write.
        """
        rules, present = self._rules.deadlines, self._workflow.data
        for name, rule in rules.items():
            if name in variables and variables[name] != present.get(name):
                raise _kept_by_the_engine(name)
            if rule.since in variables and variables[rule.since] != present.get(rule.since):
                self._start_in(variables, rule)
        return {name: value for name, value in variables.items() if name not in rules}

    def check_starts(self) -> None:
        """Fails if a deadline cannot start, because its variable holds no date."""
        for name, rule in self._rules.deadlines.items():
            if self._account(name).started is None:
                self._start_in(self._workflow.data, rule)

    def begin(self) -> None:
        for name in self._rules.deadlines:
            if self._workflow.data.get(name) is not None:
                raise _kept_by_the_engine(name)
        self.check_starts()
        self.update()

    def correct_starts(self, variables: Variables) -> None:
        """For an owner's edit, which can put right the date that a deadline counts from."""
        for name, rule in self._rules.deadlines.items():
            account = self._account(name)
            if account.started and rule.since and variables.get(rule.since, True) is not True:
                account.started = self._start_in(variables, rule) or account.started

    def change(self, name: str, change: Extension | NewDate) -> None:
        """A pause goes on, and moves the new date from here on."""
        account = self._account(name)
        account.set_paused(False, self._workflow.host.now)
        account.changes.append(change)
        self.update("Deadline extended" if isinstance(change, Extension) else "Deadline moved")

    @contextmanager
    def as_of(self, moment: datetime) -> Iterator[None]:
        """Pauses begin and end at this moment, so that a timer that fires late moves no date."""
        self._as_of = moment
        try:
            yield
        finally:
            self._as_of = None

    def update(self, action: str | None = None) -> None:
        """Starts, pauses and resumes each deadline by where the case stands."""
        rules = self._rules.deadlines.values()
        if changed := {rule.name for rule in rules if self._update(rule, action)}:
            self._workflow.follow(changed)

    def _update(self, rule: DeadlineRule, action: str | None) -> bool:
        """Whether what reads the deadline has to follow."""
        name, workflow = rule.name, self._workflow
        account, now = self._account(name), workflow.host.now
        was_started, was_paused = account.started is not None, account.open_pause is not None
        is_news, was_stopped = name not in stored_accounts(workflow), account.stopped
        self._start_or_stop(rule)
        seen_until = self._seen_until.setdefault(name, account.updated) or now
        moment = max(self._as_of or now, seen_until)
        account.set_paused(not account.stopped and self._is_at(self._rules.pausing[name]), moment)
        account.length, account.updated = rule.length, now
        state = self.state(name)
        if state.due:
            due = state.due.astimezone(self._rules.calendar.tzinfo)
            if moved := workflow.data.get(name) != due:
                _set_everywhere(workflow, name, due)
            # To those who learn from the history, a paused deadline has no date.
            recorded = None if state.status == "paused" else state.due
            if account.stopped != was_stopped:
                action = "Deadline stopped" if account.stopped else "Deadline resumed"
                moved = True
            if recorded != account.recorded or (moved and action) or not was_started:
                words = action or _action(account, recorded, was_started and was_paused)
                account.recorded, is_news = recorded, True
                workflow.host.edited(words, {name: recorded and due})
        stored_accounts(workflow)[name] = msgspec.to_builtins(account)
        return is_news

    def _account(self, name: str) -> DeadlineAccount:
        if name not in self._accounts:
            if stored := stored_accounts(self._workflow).get(name):
                self._accounts[name] = msgspec.convert(stored, DeadlineAccount)
            else:  # the case may be older than the rule
                pauses = self._workflow.host.stays_at(self._rules.pausing[name])
                self._accounts[name] = DeadlineAccount(changes=[*pauses])
        return self._accounts[name]

    def _accounts_of(self, names: Iterable[str]) -> list[DeadlineAccount]:
        return [self._account(name) for name in names if name in self._rules.deadlines]

    def _start_or_stop(self, rule: DeadlineRule) -> None:
        account = self._account(rule.name)
        account.stopped = _is_given(self._workflow.data.get(rule.until))
        with suppress(Failure):  # the value is older than the rule; `check_starts` reports it
            account.started = account.started or self._start_in(self._workflow.data, rule)

    def _start_in(self, variables: Variables, rule: DeadlineRule) -> datetime | None:
        host = self._workflow.host
        value: Any = variables.get(rule.since) if rule.since else host.started_at
        if not _is_given(value):
            return None
        now: datetime = host.now
        try:
            return now if value is True else min(self._rules.calendar.moment_of(value), now)
        except InvalidInput as error:
            raise Failure(f"The deadline {rule.name!r} starts at {rule.since!r}: {error}") from None

    def _is_at(self, elements: frozenset[str]) -> bool:
        return bool(elements) and any(
            token.parent is not None
            and token.task_spec.element.id in elements
            and not (token.listening and token.task_spec.on_boundary)
            and not token.task_spec.is_listener
            and not token.has_state(TaskState.FINISHED_MASK | TaskState.FUTURE)
            for token in self._workflow.tasks.values()
        )


def stored_accounts(workflow: Any) -> Variables:
    stored: Variables = workflow.task_tree.internal_data.setdefault("deadlines", {})
    return stored


def release_unruled(workflow: Any) -> Set[str]:
    """Makes plain variables of the deadlines whose rule is gone. Returns their names."""
    host, stored = workflow.host, stored_accounts(workflow)
    gone = stored.keys() - (host.clocks.deadlines if host.clocks else ())
    for name in gone:
        account, due = msgspec.convert(stored.pop(name), DeadlineAccount), workflow.data.get(name)
        if account.started and account.updated and account.recorded is None:  # it is paused
            term, calendar = parse_term(account.length), workflow.calendar or Calendar()
            due = term.put_off(due, account.updated, host.now, calendar).astimezone(due.tzinfo)
            _set_everywhere(workflow, name, due)
        host.edited("Deadline released", {name: due})
    return gone


def _is_given(value: object) -> bool:
    return not (value is None or value is False or value == "")


def _set_everywhere(workflow: Any, name: str, due: datetime) -> None:
    """Also in the copies that input mappings have made under the same name."""
    workflow.steer({name: due})
    for token in workflow.tasks.values():
        if token.parent is not None and name in token.data:
            token.keep({name: due})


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
