"""No address reveals or changes another team's case. It walks the URL map, so new ones count."""

import re
from datetime import timedelta

import pytest

from engine_ext.core.resources import data_folder
from engine_ext.web import User, api
from engine_ext.web.access import requires
from tests.runtime.models import PAID, event, model
from tests.runtime.offices import element, task
from tests.web.clients import PREFIX, Browser, mount
from tests.web.test_every_route import calls

SECRET = "SOUTH-SECRET"
KEY = "S-17"
SUBJECTS = ("case_id", "task", "message_id", "incident_id")
NORTH = User("kim", "worker", groups=["north"])
OUTSIDERS = {
    "worker in no group": User("kim", "worker"),
    "viewer of a group": User("kim", "viewer", groups=["north"]),
    "system of another process": User("kim", "system", processes=["q"]),
    "owner of another process": User("kim", "owner", processes=["q"]),
}


def diagram(process, last):
    """After its first task, a case waits for a person, a service, a message and a signal."""
    team = {"candidateGroups": "${district}"}
    return model(
        '<startEvent id="start"/><parallelGateway id="split"/>',
        *(task("a", **team), task(last, name="Check ${applicant}", **team)),
        element("serviceTask", "charge", topic="payments"),
        event("intermediateCatchEvent", "message", "mail"),
        event("intermediateCatchEvent", "signal", "bell"),
        "start > a > split",
        *(f"split > {each}" for each in (last, "charge", "mail", "bell")),
        process=process,
        roots=PAID,
    )


def add_case(engine, process, district, applicant, key):
    """With an alarm, an incident and a message. Returns what an address can name of it."""
    deadline = engine.clock.now() + timedelta(hours=1)
    variables = {"district": district, "applicant": applicant, "deadline": deadline}
    case = engine.start(process, variables, key=key, by=applicant)
    case = engine.complete(case.tasks[0].id, {"remark": applicant}, by=applicant)
    engine.cases.set_priority(case.id, 2, by=applicant)
    engine.incidents.open("hook", key, applicant, process=process, case_id=case.id)
    message = engine.messages.submit("late", {"from": applicant}, key=key, process=process)
    engine.run_due()
    return {
        "case_id": case.id,
        "task": next(each.id for each in case.tasks if each.kind == "user"),
        "service": next(each.id for each in case.tasks if each.kind == "service"),
        "incident_id": engine.incidents.list(case_id=case.id)[0].id,
        "message_id": message.id,
    }


class Office:
    """The south's case is the first in p. The north has one there too, and one in q."""

    def __init__(self, engine, user):
        self.engine = engine
        for process, label in (("p", "A"), ("p", "B"), ("q", "A")):
            engine.deploy(diagram(process, label), label=label)
        engine.ppis.define("p", "time", measure="duration", better="lower", target="PT1H")
        engine.experiments.start("p", ["A", "B"], "time", context=["applicant"], seed=1)
        engine.models.add("p", data_folder("models") / "permit")
        engine.adaptations.configure(
            "p", priority=1, policy="always", untreated=0, checkpoints=["a"]
        )
        self.hidden = add_case(engine, "p", "south", SECRET, KEY)
        add_case(engine, "p", "north", "Nora", "N-1")
        add_case(engine, "q", "north", "Nora", "N-2")
        host = mount(engine, identify=lambda: user)
        self.app, self.browser = host.extensions["engine_ext"].app, Browser(host)

    def rows(self):
        """All that is stored about the south's case."""
        db, case_id = self.engine.db, self.hidden["case_id"]
        tables = [table for table in db.table_names() if "case_id" in db.column_names(table)]
        found = [db.rows(f"SELECT * FROM {t} WHERE case_id = ?", (case_id,)) for t in tables]
        found += [
            db.rows(f"SELECT * FROM {t} WHERE key = ? AND process = 'p'", (KEY,))
            for t in ("cases", "messages")
        ]
        return [sorted(map(repr, rows)) for rows in found]

    def sweep(self, subjects, methods, only_subjects=False):
        """Calls every route, with each way to point at the south's case that it takes."""
        headers = {"X-CSRFToken": self.browser.csrf()}
        for process in ("p", "q"):
            values = {"process": process, "label": "A", "name": "time", **subjects}
            for method, path, rule, _ in calls(self.app, values):
                names_subject = any(f"{name}>" in rule for name in SUBJECTS)
                if method not in methods or (only_subjects and not names_subject):
                    continue
                if process == "q" and ("process>" not in rule or method == "DELETE"):
                    continue
                for sent in self._attempts(method, rule)[: 1 if names_subject else None]:
                    response = self.browser.client.open(
                        PREFIX + path, method=method, headers=headers, buffered=True, **sent
                    )
                    text = re.sub(
                        r'(csrf\w*|once)"? ?(value)?=".*?"', "", response.data.decode("latin-1")
                    )
                    yield (method, path, str(sent)), response.status_code, text
                    if response.status_code == 403 and "query" not in text:
                        break

    def _attempts(self, method, rule):
        case_id = self.hidden["case_id"]
        common = {"name": "paid", "topics": ["payments"], "message": "no", "code": "NO", "to": "A"}
        common["events"] = [{"case": KEY, "activity": "a", "end": True}]
        pointers = [{}, {"process": "p"}, {"key": KEY}, {"case_id": case_id}, {"cases": [case_id]}]
        routes = [r for r in api.ROUTES if (r.method, f"/api{r.rule}") == (method, rule)]
        if not routes:
            pointers = [{}, {"process": "p"}, {"key": KEY}, {"key": case_id, "case": case_id}]
            return [{"query_string" if method == "GET" else "data": each} for each in pointers]
        fields = routes[0].request_type.__struct_fields__
        given = {} if routes[0].in_query else {k: v for k, v in common.items() if k in fields}
        where = "query_string" if routes[0].in_query else "json"
        return [{where: given | each} for each in pointers if set(each) <= set(fields)]


def check(engine, user):
    office, changes = Office(engine, user), ("POST", "PUT", "PATCH", "DELETE")
    hidden, stored = office.hidden, office.rows()

    read = list(office.sweep(hidden, ["GET"]))
    assert [call for call, status, text in read if SECRET in text or status >= 500] == []
    assert [call for call, _, text in read if KEY in text and KEY not in call[2]] == []
    assert any("Nora" in text for *_, text in read) == (user != User("kim", "worker"))

    # Not even a count may move when the south gets another case.
    add_case(engine, "p", "south", SECRET, "S-18")
    again = office.sweep(hidden, ["GET"])
    moved = {one[0][1] for one, other in zip(read, again, strict=True) if one != other}
    assert moved <= {"/audit"}  # which shows the caller's own exports

    # It answers as it does for what never existed.
    missing = dict.fromkeys(SUBJECTS, 999) | {"task": "999-1"}
    answers = [
        [
            (call[0], status, re.sub(r"\d+", "", text))
            for call, status, text in office.sweep(subjects, ["GET", *changes], only_subjects=True)
        ]
        for subjects in (hidden, hidden | {"task": hidden["service"]}, missing)
    ]
    assert {status for _, status, _ in answers[0]} == {404}
    assert answers[0] == answers[1] == answers[2]

    written = list(office.sweep(hidden, changes))
    assert [call for call, status, text in written if SECRET in text or status >= 500] == []
    engine.run_due()
    assert office.rows() == stored


def test_no_address_reveals_or_changes_another_teams_case(engine):
    check(engine, NORTH)


@pytest.mark.parametrize("outsider", OUTSIDERS)
def test_nor_does_it_for_any_other_outsider(scratch_engine, outsider):
    check(scratch_engine, OUTSIDERS[outsider])


def test_the_same_calls_do_reveal_and_change_it_for_its_own_team(scratch_engine):
    office = Office(scratch_engine, User("sam", "worker", groups=["south"]))
    stored = office.rows()
    revealing = {
        call[1] for call, _, text in office.sweep(office.hidden, ["GET"]) if SECRET in text
    }
    assert revealing >= {"/cases/1", "/tasks", "/incidents", "/api/cases", "/api/cases/1/history"}
    done = {call[1] for call, status, _ in office.sweep(office.hidden, ["POST"]) if status < 300}
    assert done >= {"/api/messages", "/api/signals", f"/api/tasks/{office.hidden['task']}/claim"}
    assert office.rows() != stored


def test_a_view_that_knows_nothing_of_teams_is_closed(scratch_engine):
    office = Office(scratch_engine, NORTH)
    for rule in ("/new", "/new/<process>", "/new/case/<int:case_id>"):
        office.app.add_url_rule(rule, rule, requires("viewer")(lambda **_: SECRET))
    paths = ("/new", "/new/p", "/new/case/1", "/new/case/2")
    assert [office.browser.get(path).status_code for path in paths] == [403, 403, 404, 200]
