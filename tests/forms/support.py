"""Forms in all three formats, written in a line or two."""

import json
from xml.sax.saxutils import quoteattr

from engine_ext.core.forms.answers import Answers
from engine_ext.core.forms.filling import fill
from engine_ext.spiff import parse
from tests.spiff.support import START, diagram, extended, node, paths

LINK = '<zeebe:formDefinition formId="f"/>'
SPIFF_LINK = """<spiffworkflow:properties>
    <spiffworkflow:property name="formJsonSchemaFilename" value="schema.json"/>
    <spiffworkflow:property name="formUiSchemaFilename" value="ui.json"/>
    </spiffworkflow:properties>"""


def component(kind, key=None, **settings):
    return {"type": kind, **({"key": key, "label": key.title()} if key else {}), **settings}


def options(*values):
    return [{"value": value, "label": str(value).title()} for value in values]


def form_file(*components, ident="f"):
    return json.dumps({"id": ident, "type": "default", "components": components}).encode()


def one_task(*settings, **attributes):
    return diagram(node("userTask", "a", extended(*settings), **attributes), paths("s a e"))


def with_start_form(bpmn, settings):
    return bpmn.replace(b'<startEvent id="s">', f'<startEvent id="s">{extended(settings)}'.encode())


def camunda(*components):
    return {"p.bpmn": one_task(LINK), "f.form": form_file(*components)}


def spiff(schema, ui=None):
    documents = {"schema.json": schema, "ui.json": ui or {}}
    return {"p.bpmn": one_task(SPIFF_LINK)} | {
        name: json.dumps(document).encode() for name, document in documents.items()
    }


def field(name, kind, *values, default="", **constraints):
    rules = "".join(
        f'<camunda:constraint name="{rule}" config={quoteattr(str(config))}/>'
        for rule, config in constraints.items()
    )
    inner = [f"<camunda:validation>{rules}</camunda:validation>"]
    inner += [node("camunda:value", value, name=value.title()) for value in values]
    return node(
        "camunda:formField", name, *inner, label=name.title(), type=kind, defaultValue=default
    )


def form_data(*fields):
    return f"<camunda:formData>{''.join(fields)}</camunda:formData>"


def seven(*fields):
    return {"p.bpmn": one_task(form_data(*fields))}


def filled(files, sent, known=None, **options):
    return fill(parse(files).forms["a"], known or {}, Answers(sent, **options), START)


def written(files, sent, known=None, **options):
    return filled(files, sent, known, **options).variables()


def refused(files, sent, known=None, **options):
    return {each.element: each.message for each in filled(files, sent, known, **options).problems}


def notes(files):
    return " ".join(str(note) for note in parse(files).notes)
