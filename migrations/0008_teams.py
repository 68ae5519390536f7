"""Adds groups and candidates, and works out who has had to do with each stored case."""

from collections import defaultdict
from contextlib import suppress
from functools import cache
from types import SimpleNamespace

from msgspec import msgpack

from engine_ext.core import values
from engine_ext.core.clock import EPOCH, from_micros, to_micros
from engine_ext.core.errors import EngineError
from engine_ext.core.model import Candidates
from engine_ext.core.users import fold
from engine_ext.runtime.candidates import parties_of, show_case_to, to_text, user_party
from engine_ext.spiff import Execution, parse
from engine_ext.spiff.specs.assignment import evaluate

SCHEMA = """
ALTER TABLE cases ADD COLUMN started_by TEXT;
ALTER TABLE cases ADD COLUMN open_to_all BIGINT NOT NULL DEFAULT 0;

ALTER TABLE waits ADD COLUMN holder TEXT;
ALTER TABLE waits ADD COLUMN candidates TEXT;
ALTER TABLE waits ADD COLUMN priority BIGINT NOT NULL DEFAULT 0;
CREATE INDEX waits_by_holder ON waits (holder) WHERE holder IS NOT NULL;

-- Parties are explained in runtime/candidates.py.
CREATE TABLE task_parties (
    case_id BIGINT NOT NULL,
    token BIGINT NOT NULL,
    party TEXT NOT NULL,
    PRIMARY KEY (case_id, token, party)
) WITHOUT ROWID;
CREATE INDEX task_parties_by_party ON task_parties (party, case_id, token);
CREATE INDEX task_parties_of_lanes ON task_parties (party, case_id, token)
    WHERE SUBSTR(party, 1, 5) = 'lane:';

CREATE TABLE case_parties (
    case_id BIGINT NOT NULL,
    party TEXT NOT NULL,
    PRIMARY KEY (case_id, party)
) WITHOUT ROWID;
CREATE INDEX case_parties_by_party ON case_parties (party, case_id);
CREATE INDEX case_parties_of_lanes ON case_parties (party, case_id)
    WHERE SUBSTR(party, 1, 5) = 'lane:';

-- A group outlasts its last member, or its lanes would open to everybody.
CREATE TABLE known_groups (
    folded_name TEXT PRIMARY KEY,
    name TEXT NOT NULL
);

-- JSON lists. Without processes, the role holds in all.
ALTER TABLE users ADD COLUMN group_names TEXT NOT NULL DEFAULT '[]';
ALTER TABLE users ADD COLUMN process_ids TEXT;

-- The users of a host's login as they were last seen, for assigning tasks to them.
CREATE TABLE host_users (
    folded_name TEXT PRIMARY KEY,
    name TEXT NOT NULL,
    role TEXT NOT NULL,
    group_names TEXT NOT NULL,
    process_ids TEXT
);

-- A user without a password was how a system got its token.
UPDATE users SET role = 'system' WHERE role = 'worker' AND password_hash IS NULL;
"""
BATCH = 1000
NOBODY = Candidates()  # what cannot be read is left to an owner


def migrate(db):
    db.run_script(SCHEMA)

    @cache
    def definition(process, label):
        sql = "SELECT files, needs_trust FROM versions WHERE process = ? AND label = ?"
        for files, needs_trust in db.rows(sql, (process, label)):
            with suppress(EngineError):
                return parse(msgpack.decode(files), process=process, trusted=bool(needs_trust))
        return None

    last = 0
    while cases := db.rows(
        f"""SELECT id, process, version, variables, state FROM cases
            WHERE id > ? AND origin = 'engine' ORDER BY id LIMIT {BATCH}""",
        (last,),
    ):
        first, last = cases[0][0], cases[-1][0]
        events = by_case(
            db,
            """SELECT case_id, kind, version, element, participant FROM events
               WHERE case_id BETWEEN ? AND ? AND kind IN ('start', 'task', 'event')""",
            (first, last),
        )
        tasks = by_case(
            db,
            """SELECT case_id, token, assignee, opened_at FROM waits
               WHERE case_id BETWEEN ? AND ? AND kind IN ('user', 'choice')""",
            (first, last),
        )
        changes = []
        for case_id, process, version, text, state in cases:
            variables, starter, named = read(text), None, []
            for kind, label, element, participant in events[case_id]:
                if kind == "start":
                    starter = participant and fold(participant)
                elif diagram := definition(process, label):
                    named += past_candidates(diagram, element, participant, variables)
            if tasks[case_id]:
                diagram = definition(process, version)
                named += offer(db, case_id, diagram, state, variables, tasks[case_id])
            show_case_to(db, case_id, {p for each in named if each for p in parties_of(each)})
            changes.append((starter, int(None in named), case_id))
        db.execute_many("UPDATE cases SET started_by = ?, open_to_all = ? WHERE id = ?", changes)


def by_case(db, sql, params):
    found = defaultdict(list)
    for case_id, *row in db.rows(sql, params):
        found[case_id].append(row)
    return found


def read(text):
    with suppress(ValueError, LookupError, TypeError, AttributeError, ArithmeticError):
        return values.loads(text)
    return {}


def past_candidates(diagram, element, participant, variables):
    """Of a task that is done: who did it, and whom it would name with today's variables."""
    spec = diagram.specs.get(f"{element} [round]") or diagram.specs.get(element)
    if spec is None or spec.wait_kind not in ("user", "choice"):
        return []
    lane, names = spec.element.lane, {}
    if not getattr(spec, "names_someone", False):
        if lane is None:
            return [None]
        names["lane"] = lane
    for part in ("users", "groups"):
        if setting := getattr(getattr(spec, "assignment", None), part, None):
            with suppress(EngineError):
                names[part] = evaluate(part, setting, variables, EPOCH, None)
    doer = [Candidates(users=(participant,))] if participant not in (None, lane) else []
    return [Candidates(**names), *doer]


def offer(db, case_id, diagram, state, variables, tasks):
    """Gives open tasks their candidates, due dates and priorities. Returns the candidates."""
    waits = {}
    with suppress(Exception):  # one damaged case must not stop the upgrade
        opened = {token: opened_at for token, _, opened_at in tasks}
        stored = msgpack.decode(state[1:])
        for number, *_, memory, _, _ in stored[1]:
            if number in opened:
                memory["opened"] = opened[number]
        now = from_micros(max(opened.values()))
        host = SimpleNamespace(now=now, clocks=None, lacks_trust=lambda: None)
        execution = Execution.load(diagram, state[:1] + msgpack.encode(stored), variables, host)
        waits = {wait.token: wait for wait in execution.waits()}
        state = execution.dump()
    db.execute("UPDATE cases SET state = ? WHERE id = ?", (state, case_id))
    named = []
    for token, assignee, _ in tasks:
        wait = waits.get(token)
        candidates = wait.candidates if wait else NOBODY
        due, priority = (to_micros(wait.due), wait.priority) if wait else (None, 0)
        db.execute(
            """UPDATE waits SET holder = ?, candidates = ?, due = ?,
                   priority = ? + (SELECT priority FROM cases WHERE id = case_id)
               WHERE case_id = ? AND token = ?""",
            (assignee and fold(assignee), to_text(candidates), due, priority, case_id, token),
        )
        db.execute_many(
            "INSERT INTO task_parties (case_id, token, party) VALUES (?, ?, ?)",
            [(case_id, token, party) for party in parties_of(candidates or NOBODY)],
        )
        named.append(candidates)
        if assignee:
            show_case_to(db, case_id, [user_party(assignee)])
    return named
