"""Reads any well-formed XES, fed piece by piece."""

from typing import Any
from xml.parsers import expat

from engine_ext.core.errors import InvalidInput
from engine_ext.core.events import Event
from engine_ext.logs.xes_events import Attribute, ParsedTrace, XesDecoder

MAX_DEPTH = 100
MAX_TAG_BYTES = 2**25
TRACE_END = b"</trace>"

_VALUE_TAGS = frozenset({"string", "date", "float", "int", "boolean", "id"})


class XesParser:
    def __init__(self, decoder: XesDecoder, with_attributes: bool) -> None:
        self._decoder = decoder
        self._with_attributes = with_attributes
        self._parser = expat.ParserCreate()
        self._parser.StartElementHandler = self._open
        self._parser.EndElementHandler = self._close
        self._parser.XmlDeclHandler = self._declaration
        self._parser.StartDoctypeDeclHandler = self._doctype
        self._is_utf8 = True
        self._depth = self._fed = self._skipped_lines = 0
        self._event_line = self._opened_at = 0
        self._trace_end = -1
        self._done: list[ParsedTrace] = []
        self._events: list[Event] = []
        self._trace: list[Attribute] | None = None
        self._event: list[Attribute] | None = None

    @property
    def between_traces(self) -> bool:
        """True if the last bytes fed closed a trace, so that whole traces may be skipped."""
        return self._is_utf8 and self._trace_end + len(TRACE_END) == self._fed

    def skip(self, run: bytes) -> None:
        self._skipped_lines += run.count(b"\n")

    def feed(self, piece: bytes, *, last: bool = False) -> list[ParsedTrace]:
        self._fed += len(piece)
        try:
            self._parser.Parse(piece, False)
            if last:
                self._finish()
        except expat.ExpatError as error:
            raise self._refusal(f"this is not XML ({expat.ErrorString(error.code)})") from None
        except (ValueError, LookupError) as error:  # the latter for an unknown encoding
            raise self._refusal(str(error)) from None
        if self._fed - self._parser.CurrentByteIndex > MAX_TAG_BYTES:
            raise self._refusal(f"one tag takes more than {MAX_TAG_BYTES >> 20} MB")
        done, self._done = self._done, []
        return done

    def _finish(self) -> None:
        try:
            self._parser.Parse(b"", True)
        except expat.ExpatError:
            if self._depth:
                raise ValueError("the file is cut off before </log>") from None
            raise

    def _refusal(self, cause: str) -> InvalidInput:
        line = self._event_line or self._parser.CurrentLineNumber
        return InvalidInput(f"Line {line + self._skipped_lines}: {cause}.")

    def _declaration(self, version: str, encoding: str | None, standalone: int) -> None:
        self._is_utf8 = (encoding or "utf-8").lower() == "utf-8"

    def _doctype(self, name: str, system: str | None, public: str | None, subset: int) -> None:
        if subset or system:
            raise ValueError("XES has no document type definition, and none is read")

    def _open(self, tag: str, xml: dict[str, str]) -> None:
        depth = self._depth = self._depth + 1
        if ":" in tag:
            tag = tag.rpartition(":")[2]
        if tag in _VALUE_TAGS and 1 < depth <= 4:
            owner = self._event if depth == 4 else self._trace if depth == 3 else None
            if owner is not None and xml.get("key") and "value" in xml:
                owner.append((tag, xml["key"], xml["value"]))
        elif depth == 3 and tag == "event" and self._trace is not None:
            self._event = []
            self._opened_at = self._parser.CurrentLineNumber
        elif depth == 2 and tag == "trace":
            self._trace, self._events = [], []
        elif depth == 2 and tag == "event":
            raise ValueError("the event stands outside any <trace>, so it has no case")
        elif depth == 1 and tag != "log":
            raise ValueError(f"this is not XES, which begins with <log>, but <{tag}>")
        elif depth > MAX_DEPTH:
            raise ValueError(f"elements are nested more than {MAX_DEPTH} levels deep")

    def _close(self, tag: str) -> None:
        self._depth -= 1
        if self._depth == 2 and self._event is not None:
            self._event_line = self._opened_at
            texts = {key: text for _, key, text in self._event}
            role_keys = self._decoder.role_keys
            parts: list[Any] = [texts.get(key, "") for key in role_keys]
            parts.append(self._decoder.data(self._event, role_keys, self._with_attributes))
            self._events.append(self._decoder.event(*parts))
            self._event, self._event_line = None, 0
        elif self._depth == 1 and self._trace is not None:
            self._done.append(self._decoder.trace(self._trace, self._events, self._with_attributes))
            self._trace, self._trace_end = None, self._parser.CurrentByteIndex
