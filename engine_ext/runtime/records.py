"""Cases and tasks, as callers see them and as the database holds them."""

import re
from collections.abc import Mapping
from datetime import datetime
from typing import Any, Literal

from msgspec import Struct

from engine_ext.core.clock import from_micros
from engine_ext.core.errors import NotFound
from engine_ext.core.events import Status
from engine_ext.core.forms import Field
from engine_ext.core.model import Candidates, Element, Flow, Wait, WaitKind

Origin = Literal["engine", "import", "posted"]
TASK_KINDS = frozenset({"user", "service", "choice"})
PEOPLES_KINDS = frozenset({"user", "choice"})


class Task(Struct):
    """Work for a person or a service, or a choice between paths."""

    id: str
    element: str
    name: str
    kind: WaitKind
    case_id: int
    key: str | None
    process: str
    version: str | None
    opened_at: datetime
    priority: int  # its own plus its case's
    assignee: str | None
    lane: str | None
    topic: str | None
    form: tuple[Field, ...]
    options: tuple[Flow, ...]
    inputs: dict[str, Any]
    candidates: Candidates | None = None  # None: it names nobody, and is open to all workers
    due: datetime | None = None
    overdue: bool = False
    item: str | None = None  # of a multi-instance activity, such as "2 of 3: Fire brigade"
    paused: bool = False  # its due date follows a deadline that is not running


class Case(Struct):
    id: int
    process: str
    version: str | None  # None only for another system's case
    key: str | None
    status: Status
    origin: Origin
    priority: int
    started_at: datetime
    ended_at: datetime | None
    variables: dict[str, Any]
    tasks: list[Task]
    waits: list[Wait]  # every place where it stands: tasks, timers, messages, incidents
    damage: str | None = None  # why its stored state cannot be read; it can still be cancelled


class CaseRow(Struct, gc=False):
    id: int
    process: str
    version: str | None
    key: str | None
    origin: Origin
    status: Status
    priority: int
    activity_count: int
    started_at: int
    ended_at: int | None
    variables: str
    state: bytes | None
    started_by: str | None = None  # without letter case
    open_to_all: int = 0  # whether it has had a task that names nobody


class WaitRow(Struct, gc=False):
    token: int
    kind: WaitKind
    element: str
    subject: str | None
    due: int | None
    assignee: str | None
    opened_at: int
    correlation: str | None = None
    # These three are a service task's.
    nonce: int = 0
    fence: int = 0
    leased_until: int = 0
    # And these a person's.
    holder: str | None = None  # the assignee, without letter case
    candidates: str | None = None
    priority: int = 0  # with that of its case
    claimed_at: int = 0  # 0 unless the assignee has taken the task up


CASE_COLUMNS = ", ".join(CaseRow.__struct_fields__)
WAIT_COLUMNS = ", ".join(WaitRow.__struct_fields__)
_TASK_ID = re.compile(r"([0-9]{1,18})-([0-9]{1,18})(?:\.([0-9]{1,9}))?")


def task_id(case_id: int, token: int, fence: int = 0) -> str:
    """A task that is taken from a worker gets a new id, so that this worker's report is refused."""
    return f"{case_id}-{token}.{fence}" if fence else f"{case_id}-{token}"


def split_task_id(text: str) -> tuple[int, int, int]:
    """The case, the token and the fence."""
    if not (found := _TASK_ID.fullmatch(str(text))):
        raise NotFound(f"There is no task {text!r}. Task ids look like '17-3'.")
    return int(found[1]), int(found[2]), int(found[3] or 0)


def check_case_id(case_id: object) -> None:
    if type(case_id) is not int:
        raise NotFound(f"There is no case {case_id!r:.80}. A case's id is a whole number.")
    if not 0 < case_id < 2**63:
        raise no_such_case(case_id)


def no_such_case(case_id: object) -> NotFound:
    return NotFound(f"There is no case {case_id!r}.")


def build_case(
    row: CaseRow,
    variables: dict[str, Any],
    waits: list[Wait],
    stored: Mapping[int, WaitRow],
    elements: Mapping[str, Element],
    damage: str | None,
    now: datetime | None = None,
) -> Case:
    tasks = [
        _build_task(row, wait, stored[wait.token], elements.get(wait.element), now)
        for wait in waits
        if wait.kind in TASK_KINDS and wait.token in stored
    ]
    return Case(
        row.id,
        row.process,
        row.version,
        row.key,
        row.status,
        row.origin,
        row.priority,
        from_micros(row.started_at),
        from_micros(row.ended_at),
        variables,
        tasks,
        waits,
        damage,
    )


def _build_task(
    row: CaseRow, wait: Wait, stored: WaitRow, element: Element | None, now: datetime | None
) -> Task:
    element = element or Element(wait.element, wait.element, "task", row.process)
    due = wait.due if wait.kind == "user" else None
    return Task(
        task_id(row.id, wait.token, stored.fence),
        element.id,
        wait.name or element.name,
        wait.kind,
        row.id,
        row.key,
        row.process,
        row.version,
        from_micros(stored.opened_at),
        row.priority + wait.priority,
        stored.assignee,
        element.lane,
        wait.subject,
        () if wait.listener else element.form,
        wait.options,
        wait.inputs,
        wait.candidates,
        due,
        due is not None and now is not None and due < now,
        wait.item,
        wait.paused,
    )
