"""Cases that the first release stored get the teams that their diagram names."""

import lzma
from contextlib import closing
from datetime import timedelta

from msgspec import msgpack

from engine_ext import Engine, ManualClock
from engine_ext.core.users import User
from engine_ext.db import _connect
from engine_ext.web import Accounts
from tests.stored.make import BEGAN, CASES
from tests.stored.test_stored import RELEASES, restore

CAMUNDA = 'xmlns:c="http://camunda.org/schema/1.0/bpmn"'
SETTINGS = {
    "register_application": 'c:candidateGroups="desk"',
    "check_papers": 'c:candidateGroups="papers" c:dueDate="P3D" c:priority="7"',
    "check_site": """c:candidateGroups="${fee > 10 ? 'site' : 'other'}" """,
}


def with_teams(content):
    for element, settings in SETTINGS.items():
        old = f' id="{element}"'.encode()
        assert old in content
        content = content.replace(old, old + f" {CAMUNDA} {settings}".encode())
    return content


def test_stored_cases_get_their_teams_and_tokens_their_role(database_url, tmp_path):
    stored = tmp_path / "stored.db"
    stored.write_bytes(lzma.decompress((RELEASES[0] / "engine.db.xz").read_bytes()))
    with closing(_connect(str(stored), False)) as old:
        for number, files in old.rows("SELECT id, files FROM versions"):
            files = {name: with_teams(content) for name, content in msgpack.decode(files).items()}
            old.execute(
                "UPDATE versions SET files = ? WHERE id = ?", (msgpack.encode(files), number)
            )
        [newest, damaged] = old.column("SELECT id FROM cases ORDER BY id DESC LIMIT 2")
        old.execute("UPDATE cases SET state = ? WHERE id = ?", (b"\1junk", damaged))
        old.execute("UPDATE waits SET assignee = 'Kim' WHERE element = 'check_site'")
        sql = "UPDATE events SET participant = 'Ann' WHERE kind = 'start' AND case_id = ?"
        old.execute(sql, (newest,))
        old.execute("UPDATE cases SET priority = 9 WHERE id = ?", (damaged,))
        for name, password in (("erp", None), ("kim", "a hash")):
            user = {"name": name, "folded_name": name, "role": "worker", "created_at": 0}
            old.insert("users", user | {"password_hash": password})
    restore(stored, database_url)
    with Engine(database_url, clock=ManualClock(BEGAN + timedelta(days=CASES))) as engine:

        def tasks(name, *groups, view=None):
            return engine.tasks.list(user=User(name, "worker", groups), view=view)

        def keys(name, *groups):
            return {case.key for case in engine.cases.search(user=User(name, "worker", groups))}

        [papers] = tasks("lee", "papers")
        assert (papers.key, papers.element, papers.priority) == ("case-29", "check_papers", 7)
        assert papers.due == papers.opened_at + timedelta(days=3)
        assert [task.element for task in tasks("lee", "site")] == ["check_site"]
        assert "case-29" in {task.key for task in tasks("kim", view="mine")}
        assert tasks("sam", "south") == []
        assert [task.priority for task in engine.tasks.list()] == [9, 9, 7, 0]
        assert len(keys("lee", "desk")) == CASES
        # The review names nobody, so a case that has come that far was open to all.
        assert keys("sam", "south") == {f"case-{number}" for number in range(26)}
        assert keys("ann") - keys("sam") == {"case-29"}
        roles = {user.name: user.role for user in Accounts(engine).users.list()}
        assert roles == {"erp": "system", "kim": "worker", "owner": "owner"}
