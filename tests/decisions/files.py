"""DMN files written in a line or two."""

from xml.sax.saxutils import escape

from lxml import etree

from engine_ext.spiff.decisions import read_decisions

NAMESPACES = [
    "http://www.omg.org/spec/DMN/20151101/dmn.xsd",
    "http://www.omg.org/spec/DMN/20180521/MODEL/",
    "https://www.omg.org/spec/DMN/20191111/MODEL/",
    "https://www.omg.org/spec/DMN/20211108/MODEL/",
    "https://www.omg.org/spec/DMN/20230324/MODEL/",
]
STANDARD = 'namespace="https://example.org/permits"'
EDITOR = 'namespace="http://camunda.org/schema/1.0/dmn"'  # Camunda's modeler, or SpiffWorkflow's
CAMUNDA_8 = (
    f'{EDITOR} xmlns:m="http://camunda.org/schema/modeler/1.0" m:executionPlatform="Camunda Cloud"'
)
Y = '<output name="y"/>'


def cell(tag, text, attributes=""):
    return f"<{tag} {attributes}><text>{escape(text)}</text></{tag}>"


def table(rows, attributes="", inputs=("x",), outputs=Y, kind="string"):
    columns = "".join(
        f"<input>{cell('inputExpression', text, f'typeRef={kind!r}')}</input>" for text in inputs
    )
    rules = "".join(
        f'<rule id="r{number}">'
        + "".join(cell("inputEntry", text) for text in row[: len(inputs)])
        + "".join(cell("outputEntry", text) for text in row[len(inputs) :])
        + "</rule>"
        for number, row in enumerate(rows, 1)
    )
    return f"<decisionTable {attributes}>{columns}{outputs}{rules}</decisionTable>"


def decision(logic, key="d", needs=(), name=""):
    links = "".join(
        f'<informationRequirement><requiredDecision href="#{need}"/></informationRequirement>'
        for need in needs
    )
    return f'<decision id="{key}" name="{name}">{links}{logic}</decision>'


def file(body, header="", namespace=NAMESPACES[2]):
    return f'<definitions xmlns="{namespace}" {header}>{body}</definitions>'.encode()


def read(body, namespace=NAMESPACES[2], header="", **options):
    return read_decisions(etree.fromstring(file(body, header, namespace)), "rules.dmn", **options)


def decide(logic, header="", beside="", **variables):
    decisions, problems = read(decision(logic) + beside, header=header)
    assert problems == []
    return decisions["d"].decide(variables)


def refusal(logic, header="", beside=""):
    decisions, problems = read(decision(logic) + beside, header=header)
    assert "d" not in decisions
    return " ".join(problem.message for problem in problems)


def literal(text, attributes=""):
    return cell("literalExpression", text, attributes)
