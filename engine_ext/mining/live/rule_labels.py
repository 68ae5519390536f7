"""Readable names for the business rules that the event log knows only by their ids.

The log keeps the ids, because PPIs and trained models refer to them.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from textwrap import shorten

from engine_ext.core.errors import InvalidInput
from engine_ext.spiff.parser.xml import Xml, read_xml

_LONGEST = 80  # characters


def read_rule_labels(files: Iterable[bytes]) -> dict[str, str]:
    """By id. Rules that share an id were counted as one, which bears all their labels."""
    labels = defaultdict(list)
    for content in files:
        for identifier, label in _rules(content):
            labels[identifier].append(label)
    return {identifier: " / ".join(dict.fromkeys(own)) for identifier, own in labels.items()}


def distinct_labels(labels: Mapping[str, str], activities: Collection[str]) -> dict[str, str]:
    """A label that another activity has too is followed by its rule's id.

    >>> distinct_labels({"r1": "Refuse", "r2": "Accept"}, ["r1", "r2", "Refuse"])
    {'r1': 'Refuse (r1)', 'r2': 'Accept'}
    """
    uses = Counter(labels.get(name, name) for name in activities)
    shown = {
        name: label if uses[label] == 1 else f"{label} ({name})"
        for name in activities
        if (label := labels.get(name))
    }
    taken = Counter([*activities, *shown.values()])
    return {name: label for name, label in shown.items() if taken[label] == 1}


def _rules(content: bytes) -> Iterator[tuple[str, str]]:
    with suppress(InvalidInput):  # a version's other files need not be XML
        for decision in read_xml(content).iterfind("{*}decision"):
            table = decision.get("name") or decision.get("id")
            for row, rule in enumerate(decision.iterfind("{*}decisionTable/{*}rule"), 1):
                yield rule.get("id") or f"rule_{row}", _label(rule) or f"{table}, row {row}"


def _label(rule: Xml) -> str | None:
    notes = (*rule.iterfind("{*}description"), *rule.iterfind("{*}annotationEntry/{*}text"))
    texts = (rule.get("label"), *(note.text for note in notes))
    labels = (shorten(text, _LONGEST, placeholder="…") for text in texts if text)
    return next((label for label in labels if label.strip("…")), None)
