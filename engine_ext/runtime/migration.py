"""Moves running cases to another version."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING

from msgspec import Struct

from engine_ext.core.errors import Conflict, InvalidInput, NotFound
from engine_ext.spiff import Definition

if TYPE_CHECKING:
    from engine_ext.runtime import Runtime


class Move(Struct):
    case_id: int
    moved: bool  # in a dry run: whether it would
    reason: str | None = None  # why not


class _DryRun(Exception):
    """Undoes a move that was only tried."""


class Migration:
    def __init__(self, runtime: "Runtime") -> None:
        self._runtime = runtime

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
        runtime = self._runtime
        target = runtime.versions.definition(process, to)
        mapping = dict(mapping or {})
        versions = (
            [source] if source else [version.label for version in runtime.versions.list(process)]
        )
        _check(mapping, [runtime.versions.definition(process, label) for label in versions], target)
        if cases is None:
            cases = runtime.db.column(
                """SELECT id FROM cases WHERE process = ? AND status IN ('running', 'suspended')
                     AND version <> ? AND version = COALESCE(?, version) AND origin = 'engine'
                   ORDER BY id""",
                (process, to, source),
            )

        def move(case_id: int) -> Move:
            try:
                with suppress(_DryRun), runtime.steps.open(case_id, by) as step:
                    execution, was = step.running(or_suspended=True), step.row.version
                    if step.row.process != process:
                        raise Conflict(f"It is a case of {step.row.process!r}.")
                    if was == to or was not in versions:
                        raise Conflict(f"It is on version {was!r}.")
                    step.row.version = to
                    step.act("Migrated", source=was, target=to)
                    step.attach(target, execution.migrate(target, mapping))
                    if dry_run:
                        raise _DryRun
            except (Conflict, NotFound) as error:
                return Move(case_id, False, str(error))
            return Move(case_id, True)

        return [move(case_id) for case_id in cases]


def _check(mapping: dict[str, str], sources: list[Definition], target: Definition) -> None:
    for old, new in mapping.items():
        if not any(old in source.elements for source in sources):
            raise InvalidInput(f"The mapping names {old!r}, which no version to move from has.")
        if new not in target.elements:
            raise InvalidInput(f"The mapping names {new!r}, which the target version lacks.")
