"""Which column of a table plays which role."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache

from engine_ext.core.errors import InvalidInput
from engine_ext.logs import keys
from engine_ext.logs.options import ROLES, LogOptions

# Best first, without case, spaces or punctuation: pm4py's, then Disco's, bupaR's and plain names,
# then German and Dutch ones.
_USUAL_NAMES = {
    "case": "caseconceptname caseid case casekey caseidentifier casenumber caseno casenr casename "
    "traceid trace processinstanceid processinstance procinstid patient "
    "fallid fallnummer fallnr fall vorgangsnummer zaakid zaaknummer zaaknr zaak",
    "activity": "conceptname activity activityname activityen activitylabel activityid task "
    "taskname event eventname rule step action handling aktivität aktivitaet activiteit",
    "timestamp": "timetimestamp completetimestamp endtimestamp completetime completiontime endtime "
    "timestamp eventtimestamp eventtime datetime time eventdate enddatetime enddate completedat "
    "endedat finishedat date complete end completed finished ended "
    "endzeit zeitstempel zeitpunkt uhrzeit zeit eindtijd tijdstempel tijdstip tijd datum",
    "start": "starttimestamp starttime startdatetime startdate startedat start started "
    "startzeit starttijd begintijd",
    "participant": "orgresource resource participant resourceid resourcename performer originator "
    "user userid username employee actor agent assignee "
    "ressource bearbeiter benutzer mitarbeiter medewerker behandelaar gebruiker",
    "lifecycle": "lifecycletransition lifecycle lifecycleid registrationtype lifecyclestate",
    "instance": "conceptinstance activityinstanceid activityinstance handlingid",
    "branch": "branch",
}
_CASE_ATTRIBUTE = re.compile(r"(?i:case:|\(case\))\s*(.+)|CASE_(?!ID$)(.+)", re.DOTALL)


@lru_cache(maxsize=4096)
def plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def find_roles(header: Sequence[str], options: LogOptions) -> dict[str, str]:
    """The columns that were named or recognised, by role."""
    by_plain_name = {plain(name): name for name in reversed(header) if name}
    roles = {}
    for role in ROLES:
        named = getattr(options, role)
        if named and (column := named if named in header else by_plain_name.get(plain(named))):
            roles[role] = column
    is_ours = keys.CASE + keys.FORMAT in header
    for role in ROLES:
        if getattr(options, role) is None:
            usual: Iterable[str | None] = map(by_plain_name.get, _usual_names(role, roles))
            if is_ours:
                usual = {keys.STANDARD.get(role, keys.CASE + keys.NAME)}.intersection(header)
            if column := next((c for c in usual if c and c not in roles.values()), None):
                roles[role] = column
    if "timestamp" not in roles and options.timestamp is None and "start" in roles:
        roles["timestamp"] = roles.pop("start")
    return roles


def _usual_names(role: str, roles: dict[str, str]) -> list[str]:
    names = _USUAL_NAMES[role].split()
    if role == "start" and "time" in plain(roles.get("timestamp", "")):
        names.remove("startdate")  # beside a timestamp, that is more likely a contract's
    return names


def check_roles(header: Sequence[str], roles: dict[str, str], options: LogOptions) -> None:
    columns = ", ".join(repr(name[:40]) for name in header[:40] if name)
    for role in ROLES:
        if (named := getattr(options, role)) and role not in roles:
            raise InvalidInput(f"There is no column {named!r}. The columns are {columns}.")
    if missing := [role for role in ("case", "activity") if role not in roles]:
        raise InvalidInput(
            f"No column has a usual name for the {' or the '.join(missing)}. Name it with "
            f"{' and '.join(f'--{role} COLUMN' for role in missing)}. The columns are {columns}."
        )


def case_attribute(column: str) -> str | None:
    """The attribute's name, if the column describes the case and not the event."""
    marked = _CASE_ATTRIBUTE.fullmatch(column)
    return marked and (marked[1] or marked[2])


def unique(name: str, uses: dict[str, int]) -> str:
    """Numbers the second and later uses of a name, which it counts in `uses`."""
    made = name
    while name and made in uses:
        uses[name] += 1
        made = f"{name} ({uses[name]})"
    uses[made] = 1
    return made
