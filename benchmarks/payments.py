"""The fault run's second process: early and repeated messages, bad handlers and retention."""

import threading
import time
from collections import defaultdict
from datetime import timedelta

PROCESS = "payment"
DIAGRAM = b"""<definitions xmlns="http://www.omg.org/spec/BPMN/20100524/MODEL" id="d">
  <message id="paid" name="paid"/>
  <process id="payment">
    <startEvent id="start"/><userTask id="check"/><serviceTask id="book"/>
    <receiveTask id="first" messageRef="paid"/><receiveTask id="second" messageRef="paid"/>
    <sequenceFlow id="a" sourceRef="start" targetRef="check"/>
    <sequenceFlow id="b" sourceRef="check" targetRef="first"/>
    <sequenceFlow id="c" sourceRef="first" targetRef="second"/>
    <sequenceFlow id="d" sourceRef="second" targetRef="book"/>
  </process>
</definitions>"""


def add_handler(engine, journal, *, misbehaves=False):
    """Every fifth customer's call is slow, and every hundredth's first call never returns."""

    def book(work):
        customer = work.task.key
        number = int(customer.rpartition("-")[2])
        if misbehaves and number % 100 == 10 and customer not in journal.read("hung"):
            journal.add("hung", customer)
            threading.Event().wait()
        time.sleep(0.2 * (misbehaves and number % 5 == 0))
        paid = "+".join(sorted(work.variables.keys() & {"first", "second"}))
        journal.add("booked", f"{customer},{work.idempotency_key},{paid}")

    engine.services.handler("book", lease=timedelta(seconds=3))(book)


def pay(engine, journal, customer):
    """Safe to repeat after a kill. The first instalment comes early and three times."""
    if customer not in journal.read("opened"):
        engine.start(PROCESS, key=customer)
        for message_id in ("1", "1", None):
            engine.messages.send("paid", {"first": True}, key=customer, id=message_id)
        journal.add("opened", customer)
    finish(engine, customer)
    engine.erasure.erase_expired(PROCESS, "PT1S")


def finish(engine, customer):
    for case in engine.cases.search(process=PROCESS, key=customer, status="running"):
        for task in case.tasks:
            if task.kind == "user":
                engine.complete(task.id)
        for _ in range(2):
            engine.messages.send("paid", {"second": True}, key=customer, id="2")


def breaches(journal, customers):
    keys, paid, owners = defaultdict(set), defaultdict(set), defaultdict(set)
    for customer, key, instalments in (line.split(",") for line in journal.read("booked")):
        keys[customer].add(key)
        paid[customer].add(instalments)
        owners[key].add(customer)
    return {
        "Each payment was booked with both instalments": sum(
            paid[customer] != {"first+second"} for customer in customers
        ),
        "Each payment kept one idempotency key": sum(len(keys[each]) != 1 for each in customers),
        "No key served two customers": sum(len(each) > 1 for each in owners.values()),
    }
