"""Reads runs of plain XES traces with one pattern, several times faster than an XML parser.

Plain is how the common tools write: flat attributes, `key` before `value`, double quotes, no
references or comments. The pattern must account for every character of a run, or the whole run
goes to the XML parser, which also reports all errors.
"""

import re

from engine_ext.core.events import Event
from engine_ext.logs import keys
from engine_ext.logs.xes_events import ParsedTrace, XesDecoder

_TAG = "(?:string|date|float|int|boolean|id)"
_TEXT = r'[^"<&\x00-\x1f]*+'
_SPACE = r"[ \t\r\n]*+"
_ATTRIBUTE = re.compile(r'<(\w+) key="([^"]+)" value="([^"]*)"')


class XesScanner:
    def __init__(self, decoder: XesDecoder, with_attributes: bool) -> None:
        self._decoder = decoder
        self._with_attributes = with_attributes
        self._role_keys = frozenset(decoder.role_keys)
        named = [key for key in decoder.role_keys if key]
        self._usable = len(set(named)) == len(named)
        self._patterns = {wanted: self._pattern(wanted) for wanted in (False, True)}

    def _pattern(self, with_attributes: bool) -> re.Pattern[str]:
        """Matches a trace's head, an event, a trace's end or one stray character."""
        roles = "|".join(
            f'{re.escape(key) if key else "(?!)"}" value="({_TEXT})'
            for key in self._decoder.role_keys
        )
        names = "|".join(re.escape(key) for key in self._decoder.role_keys if key)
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
        every = self._with_attributes
        make_event, read_data = self._decoder.event, self._decoder.data
        role_keys, find_attributes = self._role_keys, _ATTRIBUTE.findall
        traces: list[ParsedTrace] = []
        events: list[Event] | None = None
        pattern = self._patterns[every or keys.OURS in text]
        for match in pattern.finditer(text):
            body, name, time, start, who, phase, item, branch, state, head, end = match.groups("")
            if events is None:
                if not head:
                    return None
                events = []
                traces.append(self._decoder.trace(find_attributes(head), events, every))
            elif end == "</trace>":
                events = None
            elif head or end:
                return None
            else:
                data = read_data(find_attributes(body), role_keys, every) if body else {}
                events.append(make_event(name, time, start, who, phase, item, branch, state, data))
        return traces if events is None else None
