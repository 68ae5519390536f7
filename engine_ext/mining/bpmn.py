"""Writes a net as executable BPMN.

A log does not say why a case took a branch. So the splits carry no conditions, and the engine asks
for a choice at each until someone adds them.
"""

from collections import Counter
from collections.abc import Sequence

from engine_ext.diagrams import Diagram
from engine_ext.mining.model import END, START
from engine_ext.mining.net import Net, choices


def write_bpmn(net: Net, process: str, name: str) -> bytes:
    diagram = Diagram(process, name)
    _draw(diagram, net, diagram.add("startEvent", id="start"), diagram.add("endEvent", id="end"))
    return diagram.to_xml()


def _draw(diagram: Diagram, net: Net, start: str, end: str, in_block: bool = False) -> None:
    entries, exits = {END: end}, {START: start}
    for node in dict.fromkeys(net.places.values()):
        if node in net.blocks:
            entries[node] = diagram.add("parallelGateway", id="fork")
            exits[node] = diagram.add("parallelGateway", id="wait_for_all")
            for branch in net.blocks[node]:
                _draw(diagram, branch, entries[node], exits[node], in_block=True)
        else:
            entries[node] = exits[node] = diagram.add("userTask", node)

    splits = choices(net)
    for node, ways_in in Counter(node for _, ways in splits for node in ways).items():
        # A task takes whichever flow comes, but a parallel gateway would wait for all.
        if ways_in > 1 and (node in net.blocks or (node == END and in_block)):
            merge = diagram.add("exclusiveGateway", id=f"before_{entries[node]}")
            diagram.connect(merge, entries[node])
            entries[node] = merge
    for sources, ways in splits:
        if len(ways) == 1:
            diagram.connect(exits[sources[0]], entries[next(iter(ways))])
            continue
        split = diagram.add(
            "exclusiveGateway", _question(net, sources), id=f"after_{exits[sources[0]]}"
        )
        for source in sources:
            diagram.connect(exits[source], split)
        for node, _ in ways.most_common():
            # A flow to a task needs no name for someone to choose it.
            name = "Done" if node == END else f"{node} and others" if node in net.blocks else ""
            diagram.connect(split, entries[node], name)


def _question(net: Net, sources: Sequence[str]) -> str:
    """A split's name, which is that of the task at which someone chooses."""
    if len(sources) > 1:
        return "What comes next?"
    if sources[0] == START:
        return "What comes first?"
    return f"What follows {sources[0]}{' and others' * (sources[0] in net.blocks)}?"
