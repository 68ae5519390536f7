"""Gives a BPMN file coordinates: its processes, pools and lanes, and what links them."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from engine_ext.core.errors import InvalidInput
from engine_ext.diagrams.container import PADDING, Container, Drawing, border, has_nodes
from engine_ext.diagrams.geometry import Box, Point
from engine_ext.diagrams.grid import Cell
from engine_ext.diagrams.lanes import HEADING
from engine_ext.diagrams.markup import Xml, append, children, family, local_name, qualified

MAX_FLOWS = 2000

_SATELLITES = ("textAnnotation", "dataObjectReference", "dataStoreReference")
_LEFT, _TOP = 160, 80


def add_layout(root: Xml, pinned: Mapping[str, Cell] | None = None) -> None:
    """Appends a BPMNDiagram that shows the file's processes, one below the other.

    `pinned` gives nodes a column and a row of the caller's choice.
    """
    collaboration = next(children(root, "bpmn:collaboration"), None)
    _add_diagram(root, list(children(root, "bpmn:process")), collaboration, pinned or {})


def renew_layout(root: Xml, process: Xml) -> None:
    """Draws one process anew, with the pools beside it. Other diagrams and colours stay."""
    pools = (pool for pool in root.iter(qualified("bpmn:participant")) if _holds(pool, process))
    collaboration = next((pool.getparent() for pool in pools), None)
    others = [] if collaboration is None else list(children(collaboration, "bpmn:participant"))
    shown = [
        each
        for each in children(root, "bpmn:process")
        if each is process or any(_holds(pool, each) for pool in others)
    ]
    ids = {node.get("id") for each in shown for node in each.iter("{*}*")}
    styles: dict[str | None, Xml] = {}
    for diagram in list(children(root, "bpmndi:BPMNDiagram")):
        placed = {node.get("bpmnElement"): node for node in diagram.iterfind(".//*[@bpmnElement]")}
        if not ids.isdisjoint(placed):
            styles |= placed
            root.remove(diagram)
    plane = _add_diagram(root, shown, collaboration, {})
    for placement in plane:
        if (old := styles.get(placement.get("bpmnElement"))) is not None:
            placement.attrib.update({k: v for k, v in old.items() if str(k).startswith("{")})


def _add_diagram(
    root: Xml, processes: Sequence[Xml], collaboration: Xml | None, pinned: Mapping[str, Cell]
) -> Xml:
    flows = sum(1 for each in processes for _ in each.iter(qualified("bpmn:sequenceFlow")))
    if flows > MAX_FLOWS:
        raise InvalidInput(f"A diagram of {flows} flows is too large to lay out ({MAX_FLOWS}).")
    holders = [*processes, *([] if collaboration is None else [collaboration])]
    elements = {node.get("id", ""): node for each in holders for node in each.iter("{*}*")}
    links = list(_links(elements))
    satellites = _satellites(elements, links)
    drawings = {each: Container(each, pinned, satellites).draw() for each in processes}
    pools = [] if collaboration is None else list(children(collaboration, "bpmn:participant"))
    drawing = _stack(drawings, pools)
    for link, source, target in links:
        if source in drawing.shapes and target in drawing.shapes:
            drawing.edges[link] = _link_points(link, drawing.shapes[source], drawing.shapes[target])

    shown = next((holder.get("id", "") for holder in (*holders[len(processes) :], *processes)), "")
    diagram = append(root, "bpmndi:BPMNDiagram", {"id": f"_{shown}_diagram"})
    plane = append(diagram, "bpmndi:BPMNPlane", {"id": f"_{shown}_plane", "bpmnElement": shown})
    _write(drawing, plane)
    return plane


def _holds(pool: Xml, process: Xml) -> bool:
    return pool.get("processRef", "").rpartition(":")[2] == process.get("id")


def _stack(drawings: dict[Xml, Drawing], pools: list[Xml]) -> Drawing:
    """Pools are equally wide, and lanes fill theirs."""
    whole, top = Drawing(), float(_TOP)
    width = max((each.extent.width for each in drawings.values()), default=0) + 2 * PADDING
    for pool in pools:
        process = next((each for each in drawings if _holds(pool, each)), None)
        inner = Drawing() if process is None else drawings.pop(process)
        lanes = [node for node in inner.shapes if local_name(node) == "lane"]
        margin = 0 if lanes else PADDING
        box = whole.shapes[pool] = Box(
            _LEFT, top, width + HEADING, inner.extent.height + 2 * margin
        )
        whole.insert(inner, (_LEFT + HEADING + margin, top + margin))
        for lane in lanes:
            whole.shapes[lane] = whole.shapes[lane]._replace(width=box.right - whole.shapes[lane].x)
        top = box.bottom + 2 * PADDING
    for inner in drawings.values():
        whole.insert(inner, (_LEFT, top))
        top = whole.extent.bottom + 2 * PADDING
    return whole


def _links(elements: Mapping[str, Xml]) -> Iterator[tuple[Xml, Xml, Xml]]:
    """Message flows and associations, each with its source and its target."""
    for link in elements.values():
        kind, holder = local_name(link), link.getparent()
        source = elements.get(link.get("sourceRef") or link.findtext("{*}sourceRef") or "?")
        target = elements.get(link.get("targetRef") or link.findtext("{*}targetRef") or "?")
        source = holder if kind == "dataOutputAssociation" else source
        target = holder if kind == "dataInputAssociation" else target
        is_link = kind in ("messageFlow", "association") or kind.endswith("putAssociation")
        if is_link and link.get("id") and source is not None and target is not None:
            yield link, source, target


def _satellites(
    elements: Mapping[str, Xml], links: Sequence[tuple[Xml, Xml, Xml]]
) -> Mapping[str, list[Xml]]:
    """Each goes below the first node that it is linked with, or else below the first of all."""
    anchors: dict[Xml, str] = {}
    for _, *ends in links:
        for one, other in (ends, ends[::-1]):
            if family(other):
                anchors.setdefault(one, other.get("id", ""))
    first = next((key for key, node in elements.items() if family(node)), "")
    satellites = defaultdict(list)
    for node in elements.values():
        if local_name(node) in _SATELLITES:
            satellites[anchors.get(node, first)].append(node)
    return satellites


def _link_points(link: Xml, source: Box, target: Box) -> list[Point]:
    """An association runs straight. A message flow runs up or down, and sideways between pools."""
    if local_name(link) != "messageFlow":
        return [border(source, target.centre), border(target, source.centre)]
    narrow, wide = sorted([source, target], key=lambda box: box.width)
    is_pool = wide.width > 4 * narrow.width and wide.x < narrow.x < wide.right
    x1, x2 = (narrow.centre[0] if is_pool else box.centre[0] for box in (source, target))
    y1, y2 = border(source, target.centre)[1], border(target, source.centre)[1]
    middle = [] if x1 == x2 else [(x1, (y1 + y2) / 2), (x2, (y1 + y2) / 2)]
    return [(x1, y1), *middle, (x2, y2)]


def _write(drawing: Drawing, plane: Xml) -> None:
    for node in (*drawing.shapes, *drawing.edges):
        names = {"id": f"_{node.get('id')}_di", "bpmnElement": node.get("id", "")}
        if node in drawing.shapes:
            shown = append(plane, "bpmndi:BPMNShape", names)
            _write_bounds(shown, drawing.shapes[node])
            if local_name(node) == "exclusiveGateway":
                shown.set("isMarkerVisible", "true")
            if local_name(node) in ("participant", "lane"):
                shown.set("isHorizontal", "true")
            if has_nodes(node):
                shown.set("isExpanded", "true")
        else:
            shown = append(plane, "bpmndi:BPMNEdge", names)
            for x, y in drawing.edges[node]:
                append(shown, "di:waypoint", {"x": str(round(x)), "y": str(round(y))})
        if node in drawing.labels:
            _write_bounds(append(shown, "bpmndi:BPMNLabel"), drawing.labels[node])


def _write_bounds(parent: Xml, box: Box) -> None:
    append(parent, "dc:Bounds", {name: str(round(at)) for name, at in box._asdict().items()})
