import re

import pytest

from engine_ext.analysis import CaseFilter
from engine_ext.core.resources import data_folder

ORDERS = data_folder("bpmn") / "orders"
NOTE = "<description>BR3 Give 10% off</description>"
LONG = "Give a tenth off to customers whose credit was approved"


def run_order(engine, rule, label="v1"):
    """`rule` replaces the beginning of the rule that the order fires."""
    table = re.sub(rf'<rule id="BR3">\s*{NOTE}', rule, (ORDERS / "before.dmn").read_text())
    engine.deploy(ORDERS / "orders.bpmn", ("rules.dmn", table.encode()), label=label)
    order = {"approved": True, "price": 2000, "product": "pen"}
    case = engine.start("orders", order, version=label)
    while case.tasks:
        case = engine.complete(case.tasks[0].id, order)
    engine.run_due()


def names(engine, version=None):
    return {task.name for task in engine.mining.model("orders", version).activities}


@pytest.mark.parametrize(
    ("rule", "name"),
    [
        ('<rule id="r1" label="Large order">', "Large order"),
        (f'<rule id="r1"><description>{LONG}</description>', LONG),
        ('<rule id="r1">', "Pricing, row 1"),
        ("<rule>", "Pricing, row 1"),
    ],
)
def test_a_rule_goes_by_its_label(engine, rule, name):
    run_order(engine, rule)
    assert name in names(engine)
    assert f"{name}: ran 1 time" in engine.mining.map("orders")
    assert f'name="{name}"'.encode() in engine.mining.bpmn("orders")
    assert "unknown_task" not in {each.kind for each in engine.mining.differences("orders")}
    assert name in engine.analysis.report("orders").variants[0].activities
    assert len(engine.analysis.select("orders", CaseFilter(having=(name,))).traces) == 1


def test_a_new_label_does_not_make_a_new_rule(engine):
    run_order(engine, '<rule id="r1" label="Old">')
    run_order(engine, '<rule id="r1" label="New">', "v2")
    assert names(engine) - names(engine, "v1") == {"New"}
    assert names(engine, "v1") - names(engine) == {"Old"}


def test_a_rule_with_the_name_of_a_task_stays_apart(engine):
    run_order(engine, '<rule id="r1">')
    task = min(names(engine) - {"Pricing, row 1"})
    run_order(engine, f'<rule id="r1" label="{task}">', "v2")
    assert {task, f"{task} (r1)"} <= names(engine)
