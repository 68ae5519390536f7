"""Streams the traces of an XES file."""

from collections.abc import Iterator

from engine_ext.core.errors import InvalidInput
from engine_ext.core.events import Trace
from engine_ext.logs.cases import CaseBuilder
from engine_ext.logs.columns import unique
from engine_ext.logs.names import ActivityNames
from engine_ext.logs.options import EVENT_FIELDS, LogOptions
from engine_ext.logs.xes_events import ParsedTrace, XesDecoder
from engine_ext.logs.xes_parser import TRACE_END, XesParser
from engine_ext.logs.xes_scanner import XesScanner

_LONGEST_RUN = 2**22


def read_xes(blocks: Iterator[bytes], options: LogOptions, names: ActivityNames) -> Iterator[Trace]:
    decoder = XesDecoder(options)
    builder = CaseBuilder(options, decoder.roles, names)
    uses: dict[str, int] = {}
    named = {field: getattr(options, role) for role, field in EVENT_FIELDS.items()}
    unseen = {field: key for field, key in named.items() if key}
    parsed = parse_traces(blocks, decoder, builder.needs_attributes)
    for number, (name, events, attributes) in enumerate(parsed, 1):
        if not name and options.case:
            raise InvalidInput(f"Trace {number} has no attribute {decoder.case_key!r}.")
        case = unique(name or str(number), uses)
        for event in events:
            event.case = case
        if unseen:
            unseen = {f: key for f, key in unseen.items() if not any(getattr(e, f) for e in events)}
        if trace := builder.build(case, events, attributes):
            yield trace
    if unseen and uses:
        raise InvalidInput(f"No event has an attribute {min(unseen.values())!r}.")
    builder.check_not_emptied()


def parse_traces(
    blocks: Iterator[bytes], decoder: XesDecoder, with_attributes: bool
) -> Iterator[ParsedTrace]:
    """Cuts the file after whole traces, and gives the parser what the scanner cannot take."""
    parser = XesParser(decoder, with_attributes)
    scanner = XesScanner(decoder, with_attributes)
    rest = b""
    for block in blocks:
        rest += block
        end = rest.rfind(TRACE_END)
        if end < 0 and len(rest) < _LONGEST_RUN:
            continue
        cut = len(rest) if end < 0 else end + len(TRACE_END)
        run, rest = rest[:cut], rest[cut:]
        traces = scanner.scan(run) if parser.between_traces else None
        if traces is None:
            yield from parser.feed(run)
        else:
            parser.skip(run)
            yield from traces
    yield from parser.feed(rest, last=True)
