"""Tells a flow's caption, such as "Yes", from a condition. Some modelers export both alike."""

import re

from engine_ext.core.errors import InvalidInput
from engine_ext.core.expressions import compile_expression
from engine_ext.spiff.parser.context import Place
from engine_ext.spiff.parser.xml import BPMN, Xml, flag, label, tag, text

_CONDITION = BPMN + "conditionExpression"
_NEVER_VARIABLES = ("yes", "no", "ja", "nein", "oui", "non", "condition")
_IGNORE_OR_CHOOSE = ("parallelGateway", "eventBasedGateway", "exclusiveGateway")
_WORDS = re.compile(r"[^\W\d_][\w ,'?-]*")
_CODE_WORDS = re.compile(r"\b(not|and|or|in|is|if|empty|true|false|eq|ne|[lg][te])\b")


def read_captions(alternatives: list[Place], source: Xml | None) -> None:
    """Among the flows out of one element, turns each caption from a condition into a name."""
    written = {
        place: words
        for place in alternatives
        if (words := " ".join(text(place.node.find(_CONDITION)).split()))
    }
    if not written:
        return
    sketch = not any(
        flag(process, "isExecutable")
        for process in alternatives[0].node.iterancestors(BPMN + "process")
    )
    captions = {place for place, words in written.items() if _is_caption(words, place.node, sketch)}
    # Alone, `Approved` may be a variable. Beside `Rejected` or `Not yet known` it is not.
    if sketch and len(written) > 1 and all(map(_is_prose, written.values())):
        capitalised = all(words[0].isupper() for words in written.values())
        captions = set(written) if captions or capitalised else captions
    default = None if source is None else source.get("default")
    may_take_all = source is not None and tag(source) not in _IGNORE_OR_CHOOSE
    undecided = {place for place in captions if may_take_all and place.node.get("id") != default}
    for place, words in written.items():
        if place in undecided and len(undecided) > 1:
            place.refuse(
                f"{words[:60]!r} is no condition, so every path would be taken. Write conditions, "
                "or let an exclusive gateway offer the choice."
            )
        if place in captions:
            place.note(f"The condition {words[:60]!r} is read as a caption.")
            place.node.set("name", label(place.node) or words)
            place.node.remove(next(place.node.iterchildren(_CONDITION)))


def _is_caption(words: str, flow: Xml, sketch: bool) -> bool:
    if words.lower() in _NEVER_VARIABLES:
        return True
    repeats_label = words == label(flow)
    if not _is_prose(words):
        return sketch and repeats_label and not _is_readable(words)
    if sketch:
        return " " in words or (repeats_label and words[0].isupper())
    return " " in words and repeats_label


def _is_prose(words: str) -> bool:
    """Not names that alternate with operators, as in `paid and not late`."""
    if words in ("True", "False"):
        return False
    runs_of_names = _CODE_WORDS.sub("|", words).split("|")
    is_code = len(runs_of_names) > 1 and all(len(run.split()) < 2 for run in runs_of_names)
    return bool(_WORDS.fullmatch(words)) and not is_code


def _is_readable(words: str) -> bool:
    for feel in (False, True):
        try:
            compile_expression(words, feel=feel)
        except InvalidInput:
            continue
        return True
    return words.startswith(("=", "${", "#{"))  # meant as code, so its fault is reported
