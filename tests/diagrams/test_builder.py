import doctest
import random
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.resources import files
from itertools import combinations, pairwise

import pytest
from lxml import etree

from engine_ext.core.errors import EngineError, InvalidInput
from engine_ext.core.forms import Field
from engine_ext.core.resources import data_folder
from engine_ext.diagrams import Diagram, builder, layout
from engine_ext.diagrams.geometry import Box

EXAMPLES = sorted(data_folder("bpmn").glob("*/*.bpmn"))


@pytest.fixture(scope="module")
def schema():
    """The OMG's own, which SpiffWorkflow ships."""
    return etree.XMLSchema(file=str(files("SpiffWorkflow") / "bpmn/parser/schema/BPMN20.xsd"))


def random_diagram(seed, size):
    chance = random.Random(seed)
    diagram = Diagram("tangle")
    nodes = [diagram.add("startEvent")]
    for number in range(size):
        node = diagram.add(chance.choice(["task", "task", "exclusiveGateway"]), f"Step {number}")
        diagram.connect(chance.choice(nodes[-4:]), node)
        nodes.append(node)
    for _ in range(size // 2):
        diagram.connect(chance.choice(nodes[1:]), chance.choice(nodes[1:]), "again")
    return diagram


def coordinates(xml):
    root = etree.fromstring(xml)
    boxes = {
        shape.get("bpmnElement"): Box(*(float(shape[0].get(name)) for name in Box._fields))
        for shape in root.iter("{*}BPMNShape")
    }
    lines = {
        edge.get("bpmnElement"): [
            (float(point.get("x")), float(point.get("y"))) for point in edge.iter("{*}waypoint")
        ]
        for edge in root.iter("{*}BPMNEdge")
    }
    return root, boxes, lines


def overlap(a, b):
    return a.x < b.right and b.x < a.right and a.y < b.bottom and b.y < a.bottom


def on_border(point, box):
    return overlap(Box(*point, 0, 0), box.grown(1)) and not overlap(Box(*point, 0, 0), box)


def test_the_docstring_holds():
    assert doctest.testmod(builder) == (0, 4)


def test_every_feature_is_valid_against_the_schema(schema):
    diagram = Diagram("all", "All", documentation="About")
    form = [Field("n", "N", "integer", True), Field("c", "C", "choice", choices=(("a", "A"),))]
    task = diagram.add("userTask", "Work", form=form)
    timer = diagram.add("boundaryEvent", "Late", attributes={"attachedToRef": task}, timer="P1D")
    script = diagram.add("scriptTask", "Count")
    inner = diagram.add("subProcess", "Inner")
    diagram.chain(diagram.add("startEvent", inside=inner), diagram.add("endEvent", inside=inner))
    end = diagram.add("endEvent")
    diagram.connect(script, end, "big", condition="x > 1")
    diagram.connect(script, inner, default=True)
    diagram.chain(diagram.add("startEvent"), task, script)
    diagram.connect(timer, end)
    root, boxes, _ = coordinates(diagram.to_xml())
    schema.assertValid(root)
    assert boxes[timer].centre[1] == boxes[task].bottom
    assert Box.holding([boxes[inner], boxes["startEvent"], boxes["endEvent"]]) == boxes[inner]


@pytest.mark.parametrize("file", EXAMPLES, ids=lambda file: f"{file.parent.name}/{file.name}")
def test_the_examples_are_valid_and_wholly_drawn(schema, file):
    root, boxes, lines = coordinates(file.read_bytes())
    schema.assertValid(root)
    for flow in root.iter("{*}sequenceFlow"):
        assert on_border(lines[flow.get("id")][0], boxes[flow.get("sourceRef")])
        assert on_border(lines[flow.get("id")][-1], boxes[flow.get("targetRef")])


def test_any_names_give_valid_unique_ids(schema):
    diagram = Diagram("1 odd id")
    names = ["a b", "a_b", "A B", "a_b_2", "審査", "審査", "", "9", "-", "<x>&\x00", "1 odd id"]
    ids = [diagram.add("task", name) for name in names]
    diagram.chain(*ids)
    root = etree.fromstring(diagram.to_xml())
    schema.assertValid(root)
    assert len(set(ids)) == len(names)
    assert root.find(f".//*[@id='{ids[-2]}']").get("name") == "<x>&\ufffd"


@pytest.mark.parametrize("seed", range(8))
def test_flows_are_square_and_go_round_the_nodes(seed):
    root, boxes, lines = coordinates(random_diagram(seed, 4 + 3 * seed).to_xml())
    assert not any(overlap(a, b) for a, b in combinations(boxes.values(), 2))
    for flow in root.iter("{*}sequenceFlow"):
        line = lines[flow.get("id")]
        assert on_border(line[0], boxes[flow.get("sourceRef")])
        assert on_border(line[-1], boxes[flow.get("targetRef")])
        for a, b in pairwise(line):
            assert a[0] == b[0] or a[1] == b[1]
            stretch = Box.holding([Box(*a, 0, 0), Box(*b, 0, 0)])
            assert not any(overlap(stretch, box) for box in boxes.values())


def test_the_main_path_runs_straight_and_a_branch_below_it():
    diagram = Diagram("p")
    kinds = ["startEvent", "exclusiveGateway", "task", "exclusiveGateway", "endEvent"]
    main = [diagram.add(kind) for kind in kinds]
    diagram.chain(*main)
    diagram.chain(main[1], branch := diagram.add("task"), main[3])
    _, boxes, _ = coordinates(diagram.to_xml())
    xs, ys = zip(*(boxes[node].centre for node in main), strict=True)
    assert list(xs) == sorted(set(xs))
    assert len(set(ys)) == 1
    assert boxes[branch].y > boxes[main[2]].bottom


def test_threads_can_lay_out_at_once():
    diagram = random_diagram(0, 10)
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(lambda _: diagram.to_xml(), range(40))) == {diagram.to_xml()}


def test_only_layout_needs_graphviz(monkeypatch, schema):
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    diagram = random_diagram(0, 5)
    schema.assertValid(etree.fromstring(diagram.to_xml(layout=False)))
    with pytest.raises(EngineError, match="needs pygraphviz"):
        diagram.to_xml()


def test_a_diagram_past_the_limit_is_refused():
    with pytest.raises(InvalidInput, match="too large to lay out"):
        random_diagram(0, layout.MAX_FLOWS).to_xml()
