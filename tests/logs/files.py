"""Small log files for the tests."""

from datetime import UTC, datetime

from engine_ext.logs import LogOptions, read_log


def utc(*parts):
    return datetime(*parts, tzinfo=UTC)


def read(folder, content, **options):
    path = folder / "log"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return list(read_log(path, LogOptions(**options)))


def events(traces):
    return [event for trace in traces for event in trace.events]


def paths(traces):
    return {trace.case: "".join(event.activity for event in trace.events) for trace in traces}


def xes_event(activity, time="2024-03-01T09:00:00Z", more=""):
    stamp = f'<date key="time:timestamp" value="{time}"/>' if time else ""
    return f'<event><string key="concept:name" value="{activity}"/>{stamp}{more}</event>\n'


def xes_trace(name, *body):
    return f'<trace><string key="concept:name" value="{name}"/>\n{"".join(body)}</trace>\n'


def xes_log(*traces):
    return f"<log>\n{''.join(traces)}</log>\n"
