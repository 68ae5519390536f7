"""Who changed what, and when."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

import msgspec

from engine_ext.core.clock import Clock, from_micros, to_micros
from engine_ext.core.text import check_name
from engine_ext.db import Database
from engine_ext.db.queries import page_size, where


class AuditEntry(msgspec.Struct):
    id: int
    at: datetime
    by: str | None
    action: str
    process: str | None
    case_id: int | None
    detail: dict[str, Any]


@dataclass
class Audit:
    _db: Database
    _clock: Clock

    def record(
        self,
        action: str,
        /,
        *,
        by: str | None,
        process: str | None = None,
        case_id: int | None = None,
        **detail: Any,
    ) -> None:
        """Entries outlive erasure, so `detail` must hold none of a case's data."""
        check_name("The name of who acts", by)
        entry = {
            "at": to_micros(self._clock.now()),
            "actor": by,
            "action": action,
            "process": process,
            "about_case": case_id,
            "detail": msgspec.json.encode(detail).decode(),
        }
        self._db.insert("audit", entry)

    def list(
        self, *, process: str | None = None, before: int | None = None, limit: int = 50
    ) -> list[AuditEntry]:
        """Newest first. For the next page, pass the last entry's id as `before`."""
        conditions, params = where({"process = ?": process, "id < ?": before})
        rows = self._db.rows(
            f"""SELECT id, at, actor, action, process, about_case, detail FROM audit
                WHERE {conditions} ORDER BY id DESC LIMIT ?""",
            [*params, page_size(limit)],
        )
        return [
            AuditEntry(number, from_micros(at), by, action, name, case, msgspec.json.decode(detail))
            for number, at, by, action, name, case, detail in rows
        ]
