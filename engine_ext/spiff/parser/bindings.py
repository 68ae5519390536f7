"""Which process a call activity means, and which version of it."""

import re
from typing import NamedTuple

from engine_ext.core.text import split_names
from engine_ext.spiff.parser.xml import BPMN, CAMUNDA, ZEEBE, Xml, extension, setting


class Binding(NamedTuple):
    kind: str  # latest, deployment, version or versionTag
    value: str = ""  # the number or the tag


def called_id(call: Xml) -> str:
    return setting(call, ZEEBE + "calledElement", "processId") or call.get("calledElement", "")


def binding_of(node: Xml, reference: str, zeebe_holder: str) -> Binding:
    """`reference` begins Camunda 7's attributes, as `calledElement` does `calledElementBinding`."""
    if (zeebe := extension(node, ZEEBE + zeebe_holder)) is not None:
        kind, value = zeebe.get("bindingType", ""), zeebe.get("versionTag", "")
    else:
        kind = node.get(f"{CAMUNDA}{reference}Binding", "")
        value = node.get(
            CAMUNDA + reference + ("Version" if kind == "version" else "VersionTag"), ""
        )
    return Binding(kind.strip() or "latest", value.strip())


def call_binding(call: Xml) -> Binding:
    return binding_of(call, "calledElement", "calledElement")


def version_tag(node: Xml) -> str:
    """Of a process or a decision."""
    named = (str(value) for name, value in node.items() if str(name).endswith("}versionTag"))
    tags = (each.get("value", "") for each in node.iterfind("{*}extensionElements/{*}versionTag"))
    return next(named, "").strip() or next(tags, "").strip()


def is_expression(name: str) -> bool:
    return name.startswith("=") or "${" in name or "#{" in name


def listed_callees(call: Xml) -> list[str]:
    """The property `calls` says which processes an expression may name."""
    listed = call.find(f"{BPMN}extensionElements/{{*}}properties/*[@name='calls']")
    return [] if listed is None else sorted(set(split_names(listed.get("value", ""))))


def possible_ids(expression: str) -> re.Pattern[str]:
    """What an expression may give, judging by the text around its variable parts.

    >>> [possible_ids(each).pattern for each in ("check_${kind}", '="check_" + kind', "=kind")]
    ['check_.*', 'check_.*', '.*']
    """
    if expression.startswith("="):
        prefix = re.fullmatch(r'=\s*"([^"\\]*)"\s*\+[\w\s.+"-]*', expression)
        return re.compile(re.escape(prefix[1] if prefix else "") + ".*")
    return re.compile(".*".join(map(re.escape, re.split(r"[$#]\{.*\}", expression, flags=re.S))))
