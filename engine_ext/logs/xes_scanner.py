"""Reads runs of plain XES traces with one pattern, several times faster than an XML parser.

Plain is how the common tools write: flat attributes, `key` before `value`, double quotes, no
references or comments. The pattern must account for every character of a run, or the whole run
goes to the XML parser, which also reports all errors.
"""

import re

from engine_ext.core.events import Event
from engine_ext.logs import keys
from engine_ext.logs.xes_events import ParsedTrace, XesMeaning

_TAG = "(?:string|date|float|int|boolean|id)"
_TEXT = r'[^"<&\x00-\x1f]*+'
_SPACE = r"[ \t\r\n]*+"
_ATTRIBUTE = re.compile(r'<(\w+) key="([^"]+)" value="([^"]*)"')


class XesScanner:
    def __init__(self, meaning: XesMeaning, with_attributes: bool) -> None:
        self._meaning = meaning
        self._with_attributes = with_attributes
        self._role_keys = frozenset(meaning.role_keys)
        named = [key for key in meaning.role_keys if key]
        self._usable = len(set(named)) == len(named)
        self._patterns = {wanted: self._pattern(wanted) for wanted in (False, True)}

    def _pattern(self, with_attributes: bool) -> re.Pattern[str]:
        """Matches a trace's head, an event, a trace's end or one stray character."""
        roles = "|".join(
            f'{re.escape(key) if key else "(?!)"}" value="({_TEXT})'
            for key in self._meaning.role_keys
        )
        names = "|".join(re.escape(key) for key in self._meaning.role_keys if key)
        plain = f'{_TEXT}" value="{_TEXT}'
        other = f'(?!(?:{names})"){plain}'
        body = f'(?:<{_TAG} key="(?:{roles}|{other})" ?/>{_SPACE})*'
        body = f"({body})" if with_attributes else f"(){body}"
        head = f'(<trace>{_SPACE}(?:<{_TAG} key="{plain}" ?/>{_SPACE})*)'
        return re.compile(f"{_SPACE}(?:<event>{_SPACE}{body}</event>|{head}|(</trace>|(?s:.)))")

    def scan(self, run: bytes) -> list[ParsedTrace] | None:
        """None unless the run is nothing but plain, sound traces."""
        if not self._usable:
            return None
        try:
            return self._traces(run.decode())
        except ValueError:
            return None

    def _traces(self, text: str) -> list[ParsedTrace] | None:
        with_attributes = self._with_attributes or keys.FORMAT in text
        make_event, read_data = self._meaning.event, self._meaning.data
        role_keys, find_attributes = self._role_keys, _ATTRIBUTE.findall
        traces: list[ParsedTrace] = []
        events: list[Event] | None = None
        pattern = self._patterns[with_attributes]
        for match in pattern.finditer(text):
            body, name, time, start, who, phase, instance, branch, head, end = match.groups("")
            if events is None:
                if not head:
                    return None
                events = []
                traces.append(self._trace(head, events, with_attributes))
            elif end == "</trace>":
                events = None
            elif head or end:
                return None
            else:
                data = (
                    read_data([a for a in find_attributes(body) if a[1] not in role_keys])
                    if body
                    else {}
                )
                events.append(make_event(name, time, start, who, phase, instance, branch, data))
        return traces if events is None else None

    def _trace(self, head: str, events: list[Event], with_attributes: bool) -> ParsedTrace:
        name, others = "", []
        for attribute in _ATTRIBUTE.findall(head):
            if attribute[1] == self._meaning.case_key:
                name = attribute[2]
            elif with_attributes:
                others.append(attribute)
        return name, events, self._meaning.data(others) if others else {}
