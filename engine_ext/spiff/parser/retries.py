"""How often a diagram wants failed work to be tried again."""

import re
from contextlib import suppress
from datetime import timedelta

from engine_ext.core.durations import parse_duration
from engine_ext.core.errors import InvalidInput
from engine_ext.core.model import DeclaredRetries
from engine_ext.spiff.parser.context import Place
from engine_ext.spiff.parser.xml import CAMUNDA, SPIFF, ZEEBE, extension, setting, text


def read_retries(place: Place) -> DeclaredRetries | None:
    """Of a task that a handler or a worker does."""
    node = place.node
    spiff = extension(node, SPIFF + "serviceTaskOperator", SPIFF + "retry")
    spiff = extension(node, SPIFF + "retry") if spiff is None else spiff
    if cycle := text(extension(node, CAMUNDA + "failedJobRetryTimeCycle")):
        return _cycle(place, cycle)
    if spiff is not None:
        return counted(place, spiff.get("retries", ""), with_first=False)
    return counted(place, setting(node, ZEEBE + "taskDefinition", "retries"))


def counted(place: Place, number: str, *, with_first: bool = True) -> DeclaredRetries | None:
    """Camunda counts the first try among the retries."""
    if not (number := number.strip()) or place.keeps_first_edition():
        return None
    if found := re.fullmatch(r"=?\s*(\d{1,6})", number):
        return DeclaredRetries(max(int(found[1]) - with_first, 0))
    place.note(f"Its retries, {number!r:.60}, are no fixed number, so the handler's own hold.")
    return None


def _cycle(place: Place, cycle: str) -> DeclaredRetries | None:
    """`R3/PT1M` is three tries in all, and `PT1M,PT5M` lists the wait before each retry."""
    repeated, waits = re.fullmatch(r"R(\d+)/(.*)", cycle), cycle.split(",")
    with suppress(InvalidInput):
        wait = parse_duration(repeated[2] if repeated else waits[0].strip())
        if retries := counted(place, repeated[1] if repeated else str(len(waits) + 1)):
            place.note(
                "Its failedJobRetryTimeCycle gives the first wait. Each further one doubles."
            )
            return retries._replace(first_wait=min(wait, timedelta(days=30)))
        return None
    return counted(place, cycle)
