"""Regular expressions from diagrams. RE2 runs them in linear time; `re` could take for ever."""

import re
from functools import lru_cache
from typing import Any

from engine_ext.core.expressions.limits import check_repeat, check_size

_CLASS = r"\[(?:\\.|[^\]\\])*\]?"
_PARTS = re.compile(rf"\\.|{_CLASS}|.", re.DOTALL)
_SPACES = re.compile(rf"({_CLASS})|\\\s*.?|\s+", re.DOTALL)  # within a class they count


@lru_cache(maxsize=128)
def from_feel(pattern: str, flags: str) -> tuple[str, str]:
    """FEEL takes its patterns and flags from XPath. These are the same for RE2."""
    if set(flags) - set("smixq"):
        raise ValueError(f"the flags of a pattern are s, m, i, x and q, not {flags[:20]!r}")
    check_repeat(len(pattern) * 10)
    if "q" in flags:
        return re.escape(pattern), "i" * ("i" in flags)
    if "x" in flags:
        pattern = _SPACES.sub(
            lambda found: "".join(found[0].split()) if found[1] is None else found[0], pattern
        )
    parts = []
    for part in _PARTS.findall(pattern):
        if part.startswith("[") and re.search(r"(?<!\\)(-\[|\\0)", part):
            raise ValueError(
                f"{part[:80]!r} subtracts a class or holds \\0, which is not supported"
            )
        parts.append(r"[^\n\r]" if part == "." and "s" not in flags else part)
    return "".join(parts), flags.replace("x", "")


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
