import pytest
from lxml import etree

from engine_ext.core.errors import InvalidInput
from engine_ext.core.resources import data_folder
from engine_ext.diagrams import Diagram, Overlays, render_svg
from engine_ext.diagrams.geometry import text_width, wrap

HELICOPTER = (data_folder("bpmn") / "helicopter" / "a.bpmn").read_bytes()
MARKUP = '<script>alert("x")</script>&'


def groups(svg):
    root = etree.fromstring(svg)
    return {node.get("data-element"): node for node in root.iterfind(".//*[@data-element]")}


def words(svg):
    return " ".join(etree.fromstring(svg).itertext())


def test_each_shape_stands_at_the_file_s_coordinates():
    drawn = groups(render_svg(HELICOPTER))
    bounds = etree.fromstring(HELICOPTER).find(".//*[@bpmnElement='theory']/{*}Bounds")
    assert {name: float(drawn["theory"][0].get(name)) for name in bounds.attrib} == {
        name: float(value) for name, value in bounds.attrib.items()
    }
    assert "".join(drawn["theory"].itertext()) == "Theory Test"


def test_overlays_mark_their_elements_and_no_others():
    overlays = Overlays(
        tokens={"theory": 1234, "unknown": 7},
        notes={"medical": "2 days"},
        heat={"theory": 20, "medical": 2, "practical": float("nan")},
        highlighted=["start", "schedule_eligibility"],
        added=["license"],
        removed=["end"],
        problems={"tests_over": "It has no way out."},
    )
    svg = render_svg(HELICOPTER, overlays)
    drawn = groups(svg)
    assert "1,234" in words(svg)
    assert "2 days" in words(svg)
    assert "7" not in words(svg)
    assert drawn["tests_over"].findtext("{*}title") == "It has no way out."
    assert drawn["start_to_schedule_eligibility"].get("stroke") == drawn["start"].get("stroke")
    assert len({drawn[key].get("stroke") for key in ("start", "license", "end", "theory")}) == 4
    assert drawn["end"].get("stroke-dasharray")
    blue = {key: int(drawn[key].get("fill")[-2:], 16) for key in ("theory", "medical")}
    assert blue["theory"] < blue["medical"]
    assert dict(drawn["practical"].attrib) == {"data-element": "practical"}


def test_users_text_stays_text_and_nothing_needs_a_style_sheet():
    diagram = Diagram("p", MARKUP)
    diagram.connect(diagram.add("task", MARKUP, id="a"), diagram.add("endEvent", MARKUP), MARKUP)
    svg = render_svg(diagram.to_xml(), Overlays(notes={"a": MARKUP}, problems={"a": MARKUP + "\0"}))
    root = etree.fromstring(svg)
    assert root.get("aria-label") == f"BPMN diagram {MARKUP}"
    assert words(svg).replace(" ", "").count(MARKUP) == 5
    tags = {etree.QName(node).localname for node in root.iter()}
    assert tags <= {"svg", "g", "rect", "circle", "path", "text", "tspan", "title"}
    assert not root.xpath("//@style | //@id | //@href")


def test_a_file_without_coordinates_is_laid_out():
    root = etree.fromstring(HELICOPTER)
    etree.strip_elements(root, "{*}BPMNDiagram")
    assert groups(render_svg(etree.tostring(root))).keys() == groups(render_svg(HELICOPTER)).keys()


@pytest.mark.parametrize(
    ("file", "complaint"),
    [
        (b"", "not well-formed"),
        (HELICOPTER[:500], "not well-formed"),
        (b"<html/>", "begins with <html>"),
        (HELICOPTER.replace(b'width="100"', b'width="wide"', 1), r"Line \d+: width='wide'"),
        (HELICOPTER.replace(b'width="100"', b'width="inf"', 1), "not a coordinate"),
    ],
    ids=["empty", "cut off", "html", "word", "infinite"],
)
def test_a_bad_file_is_refused_with_the_cause(file, complaint):
    with pytest.raises(InvalidInput, match=complaint):
        render_svg(file)


def test_an_entity_does_not_read_a_file(tmp_path):
    (secret := tmp_path / "secret").write_text("classified")
    doctype = f'<!DOCTYPE d [<!ENTITY e SYSTEM "{secret.as_uri()}">]><bpmn:definitions'.encode()
    note = b'<bpmn:textAnnotation id="theory"><bpmn:text>&e;</bpmn:text></bpmn:textAnnotation>'
    file = HELICOPTER.replace(b"<bpmn:definitions", doctype, 1)
    assert "classified" not in render_svg(
        file.replace(b"</bpmn:process>", note + b"</bpmn:process>")
    )


def test_wrapping_loses_nothing_and_keeps_to_the_width():
    text = "Check W_Completeren_aanvraag 建築許可の申請を審査する\nagain"
    lines = wrap(text, 90)
    assert "".join(lines).replace(" ", "") == "".join(text.split())
    assert max(map(text_width, lines)) <= 90


def test_everything_placed_in_the_miwg_diagrams_is_drawn(shared_data):
    files = sorted((shared_data / "bpmn").glob("miwg-*/*.bpmn"))
    assert len(files) == 42
    for file in files:
        root = etree.parse(file).getroot()
        placed = {node.get("bpmnElement") for node in root.iter("{*}BPMNShape", "{*}BPMNEdge")}
        known = {node.get("id") for node in root.iter("{*}*")} - {None}
        assert groups(render_svg(file.read_bytes())).keys() == placed & known, file.name


def test_a_marked_flow_is_drawn_over_those_that_share_its_line():
    flow = "eligibility_passed_to_tests_over"
    assert list(groups(render_svg(HELICOPTER, Overlays(added=[flow]))))[-1] == flow
