"""The files that a deployment is given, and what tells them from another's."""

import hashlib
import os
from collections.abc import Iterable, Mapping
from pathlib import Path

import msgspec

from engine_ext.core.errors import InvalidInput
from engine_ext.spiff import LIBRARY, base_name, is_form_file

Source = str | os.PathLike[str] | tuple[str, bytes]  # a path, or a file's name and content


def read_sources(sources: Iterable[Source]) -> dict[str, bytes]:
    files: dict[str, bytes] = {}
    for source in sources:
        name, content = _file(source)
        if files.setdefault(name, content) != content:
            raise InvalidInput(f"Two different files are named {name!r}. Rename one.")
    if not files:
        raise InvalidInput("Name at least one BPMN file.")
    return files


def _file(source: Source) -> tuple[str, bytes]:
    match source:
        case (str(name), bytes(content)):
            return name, content
        case str() | os.PathLike() if "\0" not in str(source):
            try:
                return Path(source).name, Path(source).read_bytes()
            except OSError as error:
                raise InvalidInput(f"Cannot read {source!s:.200}: {error.strerror}.") from error
    raise InvalidInput(f"A file is a path, or a pair of its name and bytes, not {source!r:.80}.")


def digest_of(files: Mapping[str, bytes]) -> str:
    """XML reads all line ends alike, and git changes them between machines."""
    contents = sorted(
        # A diagram may link to a form by its file's name.
        (base_name(name).encode() if is_form_file(name, content) else b"")
        + content.replace(b"\r\n", b"\n")
        for name, content in files.items()
    )
    return hashlib.sha256(msgspec.msgpack.encode(contents)).hexdigest()


def own_digest_of(files: Mapping[str, bytes]) -> str:
    """Without the called processes that were active then, and may have changed since."""
    return digest_of({name: files[name] for name in files if not name.startswith(LIBRARY)})
