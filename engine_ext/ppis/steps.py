"""Finds the step that a PPI names in every version, though its name or its id has changed."""

from collections.abc import Collection, Mapping

from engine_ext.core.model import Element


def follow(step: str, versions: Mapping[str, Collection[Element]]) -> dict[str, tuple[str, ...]]:
    """By version, the ids of the elements that are this step. Empty if no diagram has it.

    Where a version has nothing of that name or id, it is the element that shares its id with the
    step in another version, or else its name.

    >>> old, new = (Element("t1", name, "userTask", "p") for name in ("Check", "Verify"))
    >>> follow("Check", {"A": [old], "B": [new], "C": []})
    {'A': ('t1',), 'B': ('t1',), 'C': ()}
    """
    found = {
        label: [each for each in elements if step in (each.id, each.name)]
        for label, elements in versions.items()
    }
    while known := [each for own in found.values() for each in own]:
        ids, names = {each.id for each in known}, {each.name for each in known}
        linked = {
            label: [each for each in elements if each.id in ids]
            or [each for each in elements if each.name in names]
            for label, elements in versions.items()
            if not found[label]
        }
        if not any(linked.values()):
            return {label: tuple(each.id for each in own) for label, own in found.items()}
        found |= linked
    return {}
