"""Moves running cases to another version."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass

from msgspec import Struct

from engine_ext.core.errors import Conflict, InvalidInput, NotFound
from engine_ext.db import Database
from engine_ext.runtime.case_store import CaseStore
from engine_ext.runtime.step import require_runnable
from engine_ext.runtime.versions import Versions
from engine_ext.spiff import Definition


class Move(Struct):
    case_id: int
    moved: bool  # in a dry run: whether it would
    reason: str | None = None  # why not


class _DryRun(Exception):
    """Undoes a move that was only tried."""


@dataclass
class CaseMigration:
    _db: Database
    _versions: Versions
    _store: CaseStore

    def migrate(
        self,
        process: str,
        to: str,
        *,
        cases: Iterable[int] | None = None,
        source: str | None = None,
        mapping: Mapping[str, str] | None = None,
        dry_run: bool = False,
        by: str | None = None,
    ) -> list[Move]:
        """Moves the given cases, or the open ones of `source`, or all that are open.

        Elements pair by id, or by `mapping` from old id to new. A case moves whole or stays.
        """
        target = self._versions.definition(process, to)
        require_runnable(target)
        mapping = dict(mapping or {})
        versions = (
            [source] if source else [version.label for version in self._versions.list(process)]
        )
        if mapping:
            _check(
                mapping, [self._versions.definition(process, label) for label in versions], target
            )
        if cases is None:
            cases = self.open_cases(process, to, source)

        def move(case_id: int) -> Move:
            try:
                with suppress(_DryRun), self._store.step(case_id, by, timers=not dry_run) as step:
                    execution, was = step.running(or_suspended=True), step.row.version
                    if step.row.process != process:
                        raise Conflict(f"It is a case of {step.row.process!r}.")
                    if was == to or was not in versions:
                        raise Conflict(f"It is on version {was!r}.")
                    step.row.version = to
                    step.act("Migrated", source=was, target=to)
                    step.use(target)
                    step.attach(execution.migrate(target, mapping))
                    step.running(or_suspended=True).apply_clock_rules()
                    if dry_run:
                        raise _DryRun
            except (Conflict, InvalidInput, NotFound) as error:
                return Move(case_id, False, str(error))
            return Move(case_id, True)

        return [move(case_id) for case_id in cases]

    def open_cases(self, process: str, to: str, source: str | None) -> list[int]:
        return self._db.column(
            """SELECT id FROM cases WHERE process = ? AND status IN ('running', 'suspended')
                 AND version <> ? AND version = COALESCE(?, version) AND origin = 'engine'
               ORDER BY id""",
            (process, to, source),
        )


def counterparts(old: Definition, element: str, new: Definition, has_incident: bool) -> list[str]:
    """The elements to which a mapping may take cases from this one. A dry run has the last word.

    A case goes on waiting for the same kind of thing, unless an incident kept it from beginning.
    """
    kind = old.specs[element].wait_kind
    alike = [key for key in new.elements if new.specs[key].wait_kind == kind]
    return list(dict.fromkeys([*alike, *new.elements])) if has_incident or not kind else alike


def _check(mapping: dict[str, str], sources: list[Definition], target: Definition) -> None:
    for old, new in mapping.items():
        if not any(old in source.elements for source in sources):
            raise InvalidInput(f"The mapping names {old!r}, which no version to move from has.")
        if new not in target.elements:
            raise InvalidInput(f"The mapping names {new!r}, which the target version lacks.")
