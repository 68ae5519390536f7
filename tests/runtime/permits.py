"""A permit with a deadline of ten working days in Amsterdam, paused while documents are awaited."""

from datetime import datetime
from zoneinfo import ZoneInfo

from tests.runtime.models import ENDS, flow, model, tasks, timer
from tests.runtime.offices import task

AMSTERDAM = ZoneInfo("Europe/Amsterdam")
RULE = {"length": "10 working days", "paused_during": "Task supply", "extension": "5 working days"}
CALENDAR = {"zone": "Europe/Amsterdam", "holidays": "NL"}


def local(day, hour=10):
    """In 2030, whose 1 January is a Tuesday and a holiday."""
    return datetime.fromisoformat(f"2030-{day}T{hour:02}:00").replace(tzinfo=AMSTERDAM)


def end_of(day):
    return local(day).replace(hour=23, minute=59, second=59, microsecond=999999)


def go(engine, day, hour=10):
    engine.clock.advance(local(day, hour) - engine.clock.now())
    engine.run_due()


def properties(**groups):
    entries = "".join(
        f'<zeebe:property name="{prefix.replace("__", ".")}.{name}" value="{value}"/>'
        for prefix, settings in groups.items()
        for name, value in settings.items()
    )
    return f"<extensionElements><zeebe:properties>{entries}</zeebe:properties></extensionElements>"


def permit(declared=True, **rule):
    """`advise` is open beside the rest, and `late` opens when the deadline passes."""
    return model(
        properties(calendar=CALENDAR, deadline__due=RULE | rule)
        if declared
        else "<documentation/>",
        ENDS,
        tasks("check", "supply"),
        task("decide", dueDate="${due}"),
        task("advise", dueDate="${due}"),
        '<parallelGateway id="split"/><parallelGateway id="join"/>',
        '<exclusiveGateway id="which" default="which_decide"/>',
        flow("which", "supply", "=incomplete = true"),
        "start > split > check > which > decide > join > end",
        "supply > check",
        "split > advise > join",
        f"""<subProcess id="watch" triggeredByEvent="true">
            <startEvent id="passed" isInterrupting="false">
            {timer("${due}", "timeDate")}</startEvent>
            {tasks("late")}{flow("passed", "late")}</subProcess>""",
    )


def do(engine, case, element, **variables):
    [found] = [each for each in engine.instance(case.id).tasks if each.element == element]
    return engine.complete(found.id, variables)


def dates(engine, case):
    """What the deadline, its timer and the task beside the rest each say."""
    case = engine.instance(case.id)
    [deadline] = engine.deadlines.of(case.id)
    [alarm] = [wait for wait in case.waits if wait.kind == "timer"]
    [advice] = [each for each in case.tasks if each.element == "advise"]
    return deadline.status, deadline.due, alarm.due, advice.due
