import tracemalloc

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from engine_ext.core.errors import InvalidInput
from engine_ext.logs import LogOptions, preview_log, read_log
from engine_ext.logs.xes_events import XesDecoder
from engine_ext.logs.xes_parser import XesParser
from engine_ext.logs.xes_reader import parse_traces
from engine_ext.logs.xes_scanner import XesScanner
from tests.logs.files import events, paths, read, utc, xes_event, xes_log, xes_trace

PLAIN = xes_trace("1", xes_event("a"))


def test_attributes_keep_their_declared_type(tmp_path):
    more = (
        '<int key="i" value="7"/><float key="f" value="1.5"/><boolean key="b" value="true"/>'
        '<string key="s" value="007"/><date key="d" value="2024-03-01T00:30:00+01:00"/>'
        '<float key="missing" value="nan"/><string key="org:resource" value="NA"/>'
    )
    (event,) = events(read(tmp_path, xes_log(xes_trace("1", xes_event("a", more=more)))))
    assert event.data == {"i": 7, "f": 1.5, "b": True, "s": "007", "d": utc(2024, 2, 29, 23, 30)}
    assert event.participant == "NA"


def test_nested_and_global_attributes_do_no_harm(tmp_path):
    wrong = '<string key="concept:name" value="wrong"/>'
    nested = f'<string key="s" value="v">{wrong}</string><list key="l">{wrong}</list>'
    head = f'<global scope="event">{wrong}</global><float value="1"/>{nested}'
    (trace,) = read(tmp_path, xes_log(head, xes_trace("1", nested, xes_event("a", more=nested))))
    assert paths([trace]) == {"1": "a"}
    assert trace.attributes == trace.events[0].data == {"s": "v"}


def test_traces_with_one_name_or_none_stay_apart(tmp_path):
    traces = [xes_trace(name, xes_event("a")) for name in ("x", "x (2)", "x", "")]
    assert list(paths(read(tmp_path, xes_log(*traces)))) == ["x", "x (2)", "x (3)", "4"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "iso-8859-1", "windows-1252"])
def test_the_declared_encoding_holds_for_the_whole_file(tmp_path, encoding):
    name = "Ã©"  # in Latin-1, these are the bytes of a letter in UTF-8
    log = xes_log(xes_trace("1", xes_event(name)) * 4000)
    traces = read(tmp_path, f'<?xml version="1.0" encoding="{encoding}"?>{log}'.encode(encoding))
    assert [event.activity for event in events(traces)] == [name] * 4000


def test_another_attribute_can_be_the_activity(tmp_path):
    named = [xes_event("a", more=f'<string key="en" value="{name}"/>') for name in ("phase", "x")]
    log = xes_log(xes_trace("1", *named))
    assert paths(read(tmp_path, log, activity="en", where=("en=ph*",), attributes=False)) == {
        "1": "phase"
    }
    preview = preview_log(tmp_path / "log", LogOptions(activity="en"))
    assert [(column.name, column.role) for column in preview.columns] == [
        ("case:concept:name", "case"),
        ("concept:name", None),
        ("time:timestamp", "timestamp"),
        ("en", "activity"),
    ]


@pytest.mark.parametrize(
    ("ending", "message"),
    [
        (xes_trace("2", xes_event("a", "soon")) + "</log>", "Line 15003: 'soon' is not a date"),
        (xes_trace("2", xes_event("a", "")) + "</log>", "Line 15003: the event has no 'time:"),
        (xes_trace("2", xes_event("")) + "</log>", "Line 15003: the event has no 'concept:name'"),
        (xes_trace("2", xes_event("a", more='<int key="n" value="x"/>')), "15003: 'n' holds 'x'"),
        (xes_trace("2", xes_event("R&D")) + "</log>", "Line 15003: this is not XML"),
        (xes_event("a") + "</log>", "Line 15002: the event stands outside"),
        ("<trace><event><str", "Line 15002: the file is cut off"),
        ("", "the file is cut off"),
        ("<list>" * 200, "nested more than"),
    ],
    ids=range(9),
)
def test_a_fault_far_into_the_file_is_reported_with_its_line(tmp_path, ending, message):
    with pytest.raises(InvalidInput, match=message):
        read(tmp_path, f"<log>\n{PLAIN * 5000}{ending}")


@pytest.mark.parametrize(
    "doctype", ['[<!ENTITY e "aaaa">]', '[<!ENTITY e SYSTEM "other.txt">]', 'SYSTEM "other.dtd"']
)
def test_entities_are_never_expanded(tmp_path, doctype):
    with pytest.raises(InvalidInput, match="document type"):
        read(tmp_path, f"<!DOCTYPE log {doctype}>" + xes_log(xes_trace("&e;", xes_event("a"))))


def test_a_named_attribute_that_no_event_has_is_refused(tmp_path):
    with pytest.raises(InvalidInput, match="No event has an attribute 'clerk'"):
        read(tmp_path, xes_log(PLAIN), participant="clerk")


def test_other_xml_is_refused(tmp_path):
    with pytest.raises(InvalidInput, match="not XES"):
        read(tmp_path, "<definitions/>")


def test_the_scanner_takes_what_common_tools_write():
    ((name, (event,), _),) = XesScanner(XesDecoder(LogOptions()), True).scan(PLAIN.strip().encode())
    assert (name, event.activity, event.time) == ("1", "a", utc(2024, 3, 1, 9))


INSIDE_EVENTS = st.sampled_from(
    [
        "",
        '<int key="n" value="1" />',
        '<string key="org:resource" value="Zoë > Kim"/>',
        '<string key="org:resource" value=""/>',
        '<string key="concept:name" value="later"/>',
        '<string key="concept:name2" value="other"/>',
        '<string key="" value="nameless"/>',
        '<string key="org:resource" value="R&amp;D"/>',
        '<string key="org:resource" value="two\nlines"/>',
        "<string value='v' key='org:resource'/>",
        '<string key="lifecycle:transition" value="start"/>',
        '<string key="s" value="v"><string key="concept:name" value="nested"/></string>',
        '<!-- <string key="concept:name" value="hidden"/> -->',
        '<string key="engine:kind" value="rule"/>',
    ]
)
EVENTS = st.lists(INSIDE_EVENTS, max_size=2).map(lambda more: xes_event("a", more="".join(more)))
TRACES = st.lists(EVENTS | st.just('<int key="t" value="2"/>'), max_size=3).map(
    lambda body: xes_trace("1", *body)
)
HIDDEN = st.sampled_from([f"<!--{PLAIN * 3}-->", f"<![CDATA[{PLAIN * 3}]]>", f"<?x {PLAIN * 3}?>"])


@settings(max_examples=300)
@given(st.lists(TRACES | TRACES | HIDDEN, max_size=8), st.integers(20, 300), st.booleans())
@example(
    [xes_trace("1", xes_event("a", more='<string key="engine:kind" value="x"/>'))] * 3, 20, False
)
def test_scanning_changes_nothing_wherever_the_file_is_cut(traces, size, with_attributes):
    content = xes_log(*traces).encode()
    blocks = (content[start : start + size] for start in range(0, len(content), size))
    by_parser = XesParser(XesDecoder(LogOptions()), with_attributes).feed(content, last=True)
    assert list(parse_traces(blocks, XesDecoder(LogOptions()), with_attributes)) == by_parser


def test_memory_does_not_follow_the_number_of_events(tmp_path):
    def peak(events_per_trace):
        path = tmp_path / "log.xes"
        path.write_text(xes_log(xes_trace("1", xes_event("a") * events_per_trace) * 500))
        tracemalloc.start()
        try:
            assert sum(1 for _ in read_log(path)) == 500
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(60) < 1.5 * peak(15)
