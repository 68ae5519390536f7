"""Structured values in the database. Each is JSON by field name, under its format's version."""

from typing import Generic, TypeVar

import msgspec

from engine_ext.core.errors import EngineError

Value = TypeVar("Value")


class _Stored(msgspec.Struct, gc=False):
    format: int
    value: msgspec.Raw


_encode = msgspec.json.Encoder().encode
_unwrap = msgspec.json.Decoder(_Stored).decode


class Format(Generic[Value]):
    """A new field with a default needs nothing. Any other change needs a version and a migration.

    >>> Format("labels", list[str]).dumps(["A"])
    '{"format":1,"value":["A"]}'
    """

    def __init__(self, name: str, kind: type[Value], version: int = 1) -> None:
        self.name = name
        self._version = version
        self._decode = msgspec.json.Decoder(kind).decode

    def dumps(self, value: Value) -> str:
        return f'{{"format":{self._version},"value":{_encode(value).decode()}}}'

    def loads(self, text: str | bytes) -> Value:
        stored = _unwrap(text)
        if stored.format != self._version:
            raise EngineError(
                f"The stored {self.name} has format {stored.format}, and this release reads "
                f"format {self._version}. Run the same release of engine-ext on every node."
            )
        return self._decode(stored.value)
