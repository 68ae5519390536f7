"""Diagrams with teams, written as text."""

from xml.sax.saxutils import quoteattr

from engine_ext.core.users import User
from tests.runtime.models import model

KIM = User("Kim", "worker", groups=["North"])
LEE = User("lee", "worker", groups=["north"])
SAM = User("sam", "worker", groups=["south"])
ADA = User("ada", "owner")


def element(tag, id, inner="", name=None, **camunda):
    attributes = "".join(f" camunda:{key}={quoteattr(value)}" for key, value in camunda.items())
    named = f" name={quoteattr(name)}" if name else ""
    namespace = 'xmlns:camunda="http://camunda.org/schema/1.0/bpmn"'
    return f'<{tag} id="{id}" {namespace}{named}{attributes}>{inner}</{tag}>'


def task(id, inner="", name=None, **camunda):
    return element("userTask", id, inner, name, **camunda)


def four_eyes(others, spelling="fourEyes"):
    return f"""<extensionElements><camunda:properties>
        <camunda:property name="{spelling}" value="{others}"/>
        </camunda:properties></extensionElements>"""


def lanes(**members):
    inner = "".join(
        f'<lane id="lane_{name}" name="{name}">'
        + "".join(f"<flowNodeRef>{id}</flowNodeRef>" for id in ids.split())
        + "</lane>"
        for name, ids in members.items()
    )
    return f"<laneSet>{inner}</laneSet>"


def each(collection):
    return f"""<multiInstanceLoopCharacteristics camunda:collection="{collection}"
        camunda:elementVariable="item"/>"""


def office(*parts, steps="a", process="p", roots=""):
    ends = element("startEvent", "start", initiator="starter") + '<endEvent id="end"/>'
    return model(ends, *parts, f"start > {steps} > end", process=process, roots=roots)
