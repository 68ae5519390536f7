"""Regular expressions from diagrams. RE2 runs them in linear time; `re` could take for ever."""

import re
from functools import lru_cache
from typing import Any

from engine_ext.core.expressions.limits import check_repeat, check_size


@lru_cache(maxsize=128)
def _compile(pattern: str, flags: str) -> Any:
    import re2

    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(f"(?{flags}){pattern}" if flags else pattern, options)
    except re2.error:
        raise ValueError(
            f"{pattern[:80]!r} is not a pattern; look-around and back-references are not supported"
        ) from None


def _for(text: str, pattern: str, flags: str = "") -> Any:
    compiled = _compile(pattern, flags)
    check_size(len(text) * compiled.programsize // 8)
    return compiled


def search(text: str, pattern: str, flags: str = "") -> bool:
    return _for(text, pattern, flags).search(text) is not None


def matches_whole(text: str, pattern: str) -> bool:
    return _for(text, pattern).fullmatch(text) is not None


def find_all(text: str, pattern: str, flags: str = "") -> list[Any]:
    found = []
    for match in _for(text, pattern, flags).finditer(text):
        found.append(match)
        check_repeat(len(found) * 20)  # a match costs about as much as twenty items
    return found


def split(text: str, pattern: str) -> list[str]:
    cuts = [match.span() for match in find_all(text, pattern) if match.group()]
    if not pattern:
        return list(text)
    starts = [0, *(end for _, end in cuts)]
    ends = [*(start for start, _ in cuts), len(text)]
    return [text[start:end] for start, end in zip(starts, ends, strict=True)]


def replace(text: str, pattern: str, replacement: str, flags: str = "") -> str:
    """`$1` in the replacement stands for the first group."""
    found = find_all(text, pattern, flags)
    template = re.split(r"\$(\d)", replacement)
    check_size(len(found) * len(replacement) + len(text) * (len(template) // 2))
    check_repeat(len(found) * len(template))
    parts, position = [], 0
    for match in found:
        parts.append(text[position : match.start()])
        parts += (
            match.group(int(part)) or "" if index % 2 else part
            for index, part in enumerate(template)
        )
        position = match.end()
    return "".join(parts) + text[position:]
