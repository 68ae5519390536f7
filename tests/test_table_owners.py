"""A folder's SQL names only its own tables."""

import ast
import re
from contextlib import closing
from pathlib import Path

import pytest

from engine_ext.db import open_database

SOURCE = Path(__file__).parents[1] / "engine_ext"
TABLES = {
    "db": "engine_ext_migrations",
    "work": "audit bulk_jobs bulk_uploads clock_mark incidents jobs",
    "runtime": """case_parties cases erased_keys event_drafts events external_cases hooks
                  known_groups message_catchers message_correlations messages posted_ids processes
                  settings step_times task_parties triggers versions waits
                  attached_cases attached_diagrams""",
    # The runtime writes cases and events as they happen; history answers for them afterwards.
    "history": """cases cursors draft_cases erased_ends erasure_cleanups events import_changes
                  imports""",
    "ppis": "ppi_values",
    "routing": "experiment_decisions experiment_history experiment_outcomes experiments",
    "prediction": """erased_outcomes forecasts model_files model_reviews models outcomes risk_curves
                     scores trainings""",
    "mining": "mining_cases mining_journal mining_rules mining_states",
    "adaptation": "alarms erased_alarms office_tallies",
    "web": "credentials host_users login_attempts signing_keys users",
    "analysis": "analyses",
}
ALL = {table for tables in TABLES.values() for table in tables.split()}


def tables_in(code):
    """Those in SQL text, and those given to the calls that take a table's name."""
    for node in ast.walk(ast.parse(code)):
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield from re.findall(r"\b(?:FROM|JOIN|INTO|UPDATE)\s+(\w+)", node.value)
        elif isinstance(node, ast.Call) and re.search(
            r"\b(insert|settled_id|Record|Leases)$", ast.unparse(node.func)
        ):
            yield from (each.value for each in node.args if isinstance(each, ast.Constant))


def foreign_tables(folder, code):
    return ALL.intersection(tables_in(code)).difference(TABLES.get(folder, "").split())


def test_every_table_has_an_owner():
    with closing(open_database(":memory:")) as db:
        assert set(db.table_names()) == ALL


def test_no_folder_names_anothers_table():
    found = {
        str(path.relative_to(SOURCE)): tables
        for path in SOURCE.rglob("*.py")
        if (tables := foreign_tables(path.relative_to(SOURCE).parts[0], path.read_text()))
    }
    assert found == {}


@pytest.mark.parametrize(
    "code", ['db.row(f"SELECT {x} FROM ppi_values JOIN jobs")', 'self._db.insert("jobs", row)']
)
def test_the_check_sees_a_foreign_table(code):
    assert foreign_tables("ppis", code) == {"jobs"}
