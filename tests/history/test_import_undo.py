import random

import pytest

from engine_ext import Conflict, NotFound
from engine_ext.logs import LogOptions
from tests.history.logs import everything, history, holds
from tests.logs.files import utc


@pytest.mark.parametrize("seed", range(4))
def test_undoing_goes_back_through_every_earlier_state(engine, log, small_batches, seed):
    chance = random.Random(seed)
    engine.processes.ensure("p")
    engine.ppis.define("p", "days", measure="duration", better="lower", target="P5D")
    rows = [
        (case, name, day)
        for case in range(8)
        for name, day in zip(chance.sample("abcdz", 4), chance.sample(range(1, 29), 4), strict=True)
    ]
    rows.append((0, "z", 1))
    states, imports = [], []
    for until in (6, 14, 20, 28):
        # Followers that are behind must come to the same.
        states.append(everything(engine) if until == 6 or chance.random() < 0.6 else None)
        path = log(*(f"{case} {name} {day}" for case, name, day in rows if day <= until))
        ends = ["z"] if until > 6 else None
        imports.append(engine.imports.add("p", path, end_activities=ends).id)
    for number, state in zip(imports[::-1], states[::-1], strict=True):
        engine.imports.undo("p", number)
        assert state is None or everything(engine) == state
    assert [record.status for record in engine.imports.list("p")] == 4 * ["undone"]
    assert engine.incidents.list() == []


def test_an_undone_import_leaves_nothing_and_can_be_made_again(engine, log):
    path = log("SECRET-KEY SECRET-TASK 1")
    wrong = engine.imports.add("p", path, LogOptions(timezone="Asia/Tokyo"), by="kim")
    engine.run_due()
    assert engine.imports.undo("p", wrong.id, by="lee").removed == 1
    assert holds(engine, "SECRET-KEY", "SECRET-TASK", "north") == []
    assert (engine.audit.list()[0].action, engine.audit.list()[0].by) == ("import undone", "lee")
    with pytest.raises(Conflict, match="undone already"):
        engine.imports.undo("p", wrong.id)
    with pytest.raises(NotFound, match="no import 99"):
        engine.imports.undo("p", 99)
    engine.imports.add("p", path)
    assert engine.cases.by_key("p", "SECRET-KEY").started_at == utc(2024, 3, 1)


def test_a_later_import_of_the_same_cases_is_undone_first(engine, log):
    first = engine.imports.add("p", log("1 a 1"))
    apart = engine.imports.add("p", log("2 a 1"))
    later = engine.imports.add("p", log("1 b 2"))
    with pytest.raises(Conflict, match=f"Import {later.id} has changed"):
        engine.imports.undo("p", first.id)
    engine.imports.undo("p", apart.id)
    assert history(engine) == {"1": ("ab", 2)}


def test_an_undo_loses_no_posted_event(engine, log):
    engine.posting.post("p", "1", "a", time=utc(2024, 3, 1))
    engine.posting.post("p", "2", "a", time=utc(2024, 3, 1))
    imported = engine.imports.add("p", log("1 b 2", "2 b 2", "3 a 1", "4 a 1"))
    for case in "13":
        engine.posting.post("p", case, "c", time=utc(2024, 3, 5))
    undone = engine.imports.undo("p", imported.id)
    assert (undone.removed, undone.restored, undone.kept) == (1, 1, 2)
    assert history(engine) == {"1": ("abc", None), "2": ("a", None), "3": ("ac", None)}
