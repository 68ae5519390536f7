"""Small diagrams, written as text."""

from itertools import pairwise
from xml.sax.saxutils import escape


def model(*parts, process="p", roots=""):
    """A file for `deploy`. A part is XML, or a path such as "start > a > end"."""
    body = "".join(part if part.startswith("<") else path(part) for part in parts)
    xml = f"""<definitions xmlns="http://www.omg.org/spec/BPMN/20100524/MODEL"
        xmlns:zeebe="http://camunda.org/schema/zeebe/1.0" id="d" targetNamespace="t">{roots}
        <process id="{process}" isExecutable="true">{body}</process></definitions>"""
    return f"{process}.bpmn", xml.encode()


def path(text):
    return "".join(flow(a, b) for a, b in pairwise(text.split(" > ")))


def flow(source, target, condition=None):
    inner = f"<conditionExpression>{escape(condition)}</conditionExpression>" if condition else ""
    return (
        f'<sequenceFlow id="{source}_{target}" sourceRef="{source}" targetRef="{target}">'
        f"{inner}</sequenceFlow>"
    )


def tasks(*ids):
    return "".join(f'<userTask id="{name}" name="Task {name}"/>' for name in ids)


def timer(text, tag="timeDuration"):
    return f"<timerEventDefinition><{tag}>{text}</{tag}></timerEventDefinition>"


ENDS = '<startEvent id="start"/><endEvent id="end"/>'


def chain(*ids, process="p"):
    return model(ENDS, tasks(*ids), " > ".join(["start", *ids, "end"]), process=process)


def gateway(condition="urgent"):
    return model(
        ENDS,
        tasks("a", "fast", "slow"),
        '<exclusiveGateway id="which" default="which_slow"/>',
        flow("which", "fast", condition),
        "start > a > which > slow > end",
        "fast > end",
    )


def parallel(left="left", right="right"):
    return model(
        ENDS,
        tasks(left, right),
        '<parallelGateway id="split"/><parallelGateway id="join"/>',
        f"start > split > {left} > join > end",
        f"split > {right} > join",
    )


def deadline(period="P14D", after="late"):
    return model(
        ENDS,
        tasks("a", after),
        f'<boundaryEvent id="limit" attachedToRef="a">{timer(period)}</boundaryEvent>',
        "start > a > end",
        f"limit > {after} > end",
    )


def service():
    return model(
        ENDS,
        tasks("done", "declined"),
        """<serviceTask id="charge"><extensionElements><zeebe:taskDefinition type="payments"/>
           </extensionElements></serviceTask>
           <boundaryEvent id="no_funds" attachedToRef="charge">
           <errorEventDefinition errorRef="e"/></boundaryEvent>""",
        "start > charge > done > end",
        "no_funds > declined > end",
        roots='<error id="e" errorCode="NO_FUNDS"/>',
    )


def event(tag, kind, element):
    """An event for the message or signal named "paid". Use it with `roots=PAID`."""
    return f'<{tag} id="{element}"><{kind}EventDefinition {kind}Ref="{kind}"/></{tag}>'


PAID = '<message id="message" name="paid"/><signal id="signal" name="paid"/>'


def catching(kind, process="p"):
    return model(
        ENDS,
        tasks("a", "b"),
        event("intermediateCatchEvent", kind, "catch"),
        "start > a > catch > b > end",
        roots=PAID,
        process=process,
    )


def at(case):
    return sorted(task.element for task in case.tasks)


def finish(engine, case, **variables):
    while case.tasks:
        case = engine.complete(case.tasks[0].id, variables)
    return case


def snapshot(engine):
    """Every row of every table, but for the step times, which a node saves now and then."""
    db = engine.db
    return {
        t: sorted(map(repr, db.rows(f"SELECT * FROM {t}")))
        for t in db.table_names()
        if t != "step_times"
    }
