"""A one-task process in several versions, and a driver that runs cases through it."""

import heapq
from datetime import timedelta

from engine_ext.diagrams import Diagram

DAY = timedelta(days=1)


def diagram(*tasks, properties=None):
    drawing = Diagram("permit", "Permit")
    steps = [drawing.add("userTask", name) for name in tasks]
    drawing.chain(drawing.add("startEvent", ""), *steps, drawing.add("endEvent", ""))
    xml = drawing.to_xml(layout=False)
    if properties:
        from lxml import etree

        root = etree.fromstring(xml)
        process = root.find("{*}process")
        camunda = "{http://camunda.org/schema/1.0/bpmn}"
        extensions = etree.Element(process.tag.replace("}process", "}extensionElements"))
        holder = etree.SubElement(extensions, f"{camunda}properties")
        for name, value in properties.items():
            etree.SubElement(holder, f"{camunda}property", name=name, value=value)
        process.insert(0, extensions)
        xml = etree.tostring(root)
    return "permit.bpmn", xml


def deploy(engine, labels="AB"):
    for label in labels:
        engine.deploy(diagram(f"Review {label}"), label=label)
    engine.ppis.define("permit", "cycle_time", measure="duration", better="lower", target="P56D")


class Office:
    """`work(case)` gives a case's days and what its task writes. None days leaves it open."""

    def __init__(self, engine, work):
        self.engine, self.work, self._due = engine, work, []

    def run(self, cases, *, every=DAY, look_every=5, variables=lambda n: {}, version=None):
        started = []
        for number in range(cases):
            case = self.engine.start("permit", variables(number), version=version)
            days, written = self.work(case)
            if days is not None:
                due = self.engine.clock.now() + days * DAY
                heapq.heappush(self._due, (due, case.id, case.tasks[0].id, written))
            started.append(case)
            self.wait(every, look=number % look_every == look_every - 1)
        self.engine.run_due()
        return started

    def wait(self, span, look=True):
        clock = self.engine.clock
        until = clock.now() + span
        while self._due and self._due[0][0] <= until:
            due, _, task, written = heapq.heappop(self._due)
            clock.advance(due - clock.now())
            self.engine.complete(task, written)
        clock.advance(until - clock.now())
        if look:
            self.engine.run_due()


def share(cases, label):
    return sum(case.version == label for case in cases) / len(cases)
