"""What a user may say about a log file that the file does not say itself."""

from datetime import UTC, tzinfo
from typing import Literal

from msgspec import Struct

from engine_ext.core.durations import time_zone

ROLES = ("case", "activity", "timestamp", "start", "participant", "lifecycle", "instance", "branch")
EVENT_FIELDS = {
    "case": "case",
    "activity": "activity",
    "timestamp": "time",
    "start": "started",
    "participant": "participant",
    "branch": "branch",
}


class LogOptions(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    # The column or XES key of each role. None takes the usual name; "" says that there is none.
    case: str | None = None
    activity: str | None = None
    timestamp: str | None = None
    start: str | None = None
    participant: str | None = None
    lifecycle: str | None = None
    instance: str | None = None
    branch: str | None = None

    where: tuple[str, ...] = ()  # "COLUMN=PATTERN" or "COLUMN!=PATTERN"; all must hold
    end: tuple[str, ...] = ()  # activities that end a case; one that reached none is still running
    attributes: bool = True  # False skips case and event attributes, which is faster
    timezone: str | None = None  # of times that carry no offset; UTC if none is given
    day_first: bool | None = None
    date_format: str | None = None  # as for datetime.strptime
    decimal: Literal[".", ","] | None = None
    encoding: str | None = None  # of a CSV file
    sheet: str | None = None

    def zone(self) -> tzinfo:
        return UTC if self.timezone is None or self.timezone == "UTC" else time_zone(self.timezone)
