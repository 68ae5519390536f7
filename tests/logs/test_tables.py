import gzip
import io
import zipfile
from datetime import date, datetime

import openpyxl
import pytest

from engine_ext.core.errors import InvalidInput
from engine_ext.logs import LogOptions, preview_log, read_log
from tests.logs.files import events, paths, read, utc

CLEAN = (
    "case,activity,resource,timestamp,amount\n"
    "007,Prüfen,Zoë,2024-03-01 09:00:00,1.5\n"
    "NA,Pay,José,2024-03-25 10:00:00,2.25\n"
)


def one_column(folder, name, *cells, separator="|", **options):
    rows = [separator.join(["case", "activity", name])]
    rows += [separator.join([str(number), "a", cell]) for number, cell in enumerate(cells)]
    return events(read(folder, "\n".join(rows) + "\n", **options))


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    content = io.BytesIO()
    book.save(content)
    return content.getvalue()


def test_ids_stay_text(tmp_path):
    first, second = events(read(tmp_path, CLEAN))
    assert (first.case, first.activity, first.participant) == ("007", "Prüfen", "Zoë")
    assert (second.case, second.time, second.data) == ("NA", utc(2024, 3, 25, 10), {"amount": 2.25})


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", ",,\r\n,,,,\r\n"),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("cp1252"),
        gzip.compress(CLEAN.encode()),
        "sep=,\n" + CLEAN,
        "Permits, all cases, by activity\n\n" + CLEAN,
        CLEAN + CLEAN.partition("\n")[0],
        CLEAN.replace("case,activity,resource", "CASE ID,Activity_Name,org:resource"),
    ],
    ids=range(12),
)
def test_the_way_a_file_was_saved_does_not_matter(tmp_path, saved):
    assert read(tmp_path, saved) == read(tmp_path, CLEAN)


@pytest.mark.parametrize(
    "name", ["审批", "Žádost šéfa", "Проверка", "§¶†‡•…‰‹›€™" * 40, "é", "\x80"]
)
def test_utf8_is_never_taken_for_another_encoding(tmp_path, name):
    assert paths(read(tmp_path, f"case,activity\n1,{name}\n")) == {"1": name}


@pytest.mark.parametrize(
    ("encoding", "name"),
    [
        ("cp1251", "Проверка"),
        ("gbk", "审批"),
        ("cp1250", "Žádost přijata"),
        ("cp1252", "Søknad mottatt"),
        ("cp1253", "Έλεγχος"),
        ("cp1254", "Başvuru alındı"),
    ],
)
def test_a_windows_encoding_is_recognised(tmp_path, encoding, name):
    assert paths(read(tmp_path, f"case,activity\n1,{name}\n".encode(encoding))) == {"1": name}


def test_another_encoding_can_be_named(tmp_path):
    content = "case,activity\n1,Проверка\n".encode("koi8-r")
    assert paths(read(tmp_path, content, encoding="koi8-r")) == {"1": "Проверка"}


@pytest.mark.parametrize(
    "text",
    [
        "2024-03-25T15:30:00+01:00",
        "2024/03/25 14:30:00.000",
        "2024-3-25 14:30",
        "2024-03-25 14:30:00 UTC",
        "2024-03-25 09:30:00 -0500",
        "25.03.2024 14:30",
        "25/03/24 14:30",
        "3/25/2024 2:30\u202fPM",
        "25-Mar-2024 14.30.00",
        "Monday, March 25th, 2024 at 2:30 p.m.",
        "20240325T143000Z",
        "20240325143000",
        "1711377000",
        "1711377000000",
        "45376.604166667",
    ],
)
def test_spellings_of_one_moment(tmp_path, text):
    assert one_column(tmp_path, "timestamp", text)[0].time == utc(2024, 3, 25, 14, 30)


def test_the_time_zone_applies_only_to_times_without_offset(tmp_path):
    cells = "2024-01-10 12:00", "2024-07-10 12:00", "2024-07-10 12:00Z"
    found = one_column(tmp_path, "time", *cells, timezone="Europe/Amsterdam")
    assert [event.time.hour for event in found] == [11, 10, 12]


def test_one_clear_date_settles_the_order_for_the_whole_file(tmp_path):
    assert one_column(tmp_path, "time", "01/02/2024", "13/02/2024")[0].time == utc(2024, 2, 1)
    assert one_column(tmp_path, "time", "01/02/2024", "02/13/2024")[0].time == utc(2024, 1, 2)
    (trace,) = read(tmp_path, "case,activity,time,due\n1,a,01/02/2024,28/02/2024\n")
    assert trace.started == utc(2024, 2, 1)


def test_an_ambiguous_date_needs_an_option(tmp_path):
    with pytest.raises(InvalidInput, match=r"Line 3, column 'time': '01/02/2024' is ambiguous"):
        one_column(tmp_path, "time", "01/01/2024", "01/02/2024")
    assert one_column(tmp_path, "time", "01/02/2024", day_first=False)[0].time == utc(2024, 1, 2)
    assert one_column(tmp_path, "time", "010224", date_format="%d%m%y")[0].time == utc(2024, 2, 1)


def test_day_and_time_may_stand_in_two_columns(tmp_path):
    (event,) = events(read(tmp_path, "Case,Activity,Date,Time\n1,a,25/03/2024,9:05\n"))
    assert (event.time, event.data) == (utc(2024, 3, 25, 9, 5), {})


@pytest.mark.parametrize(
    ("name", "cells", "expected"),
    [
        ("n", ["1", "", "NA", "-3"], [1, None, None, -3]),
        ("n", ["1", "2.5", "1e-05", "#DIV/0!"], [1.0, 2.5, 1e-05, None]),
        ("n", ["1.234,5", "7"], [1234.5, 7.0]),
        ("n", ["$1,234.50", "(4.5)", "3-", "１２"], [1234.5, -4.5, -3.0, 12.0]),
        ("flag", ["TRUE", "false"], [True, False]),
        ("due", ["2024-03-25", "n/a"], [utc(2024, 3, 25), None]),
        ("zip", ["01234", "56789"], ["01234", "56789"]),
        ("card", ["4111111111111111"], ["4111111111111111"]),
        ("customer_id", ["17"], ["17"]),
        ("country", ["NA", "DE"], ["NA", "DE"]),
        ("release", ["1.2.3", "1.10.12"], ["1.2.3", "1.10.12"]),
    ],
)
def test_a_column_has_one_type(tmp_path, name, cells, expected):
    found = [event.data.get(name) for event in one_column(tmp_path, name, *cells, timestamp="")]
    assert [(type(value), value) for value in found] == [(type(v), v) for v in expected]


def test_an_ambiguous_number_needs_an_option_or_a_clear_column(tmp_path):
    with pytest.raises(InvalidInput, match=r"Line 2, column 'n': '1.234'.*--decimal"):
        one_column(tmp_path, "n", "1.234", separator=";")
    assert one_column(tmp_path, "n", "1.234", separator=";", decimal=",")[0].data == {"n": 1234}
    (event,) = events(read(tmp_path, "case;activity;n;m\n1;a;1.234;0,5\n"))
    assert event.data == {"n": 1234, "m": 0.5}
    with pytest.raises(InvalidInput, match="--decimal"):
        read(tmp_path, 'case,activity,n,items\n1,a,1.234,"1,2"\n')


def test_case_columns_branch_and_repeated_names(tmp_path):
    text = "case,activity,branch,case:a,(case) b,x,x\n1,p,left,,5,u,v\n1,q,,yes,5,,\n"
    (trace,) = read(tmp_path, text)
    assert trace.attributes == {"a": "yes", "b": 5}
    assert [event.branch for event in trace.events] == ["left", None]
    assert trace.events[0].data == {"x": "u", "x (2)": "v"}
    (bare,) = read(tmp_path, text, attributes=False)
    assert (bare.attributes, bare.events[0].data, bare.events[0].branch) == ({}, {}, "left")


def test_a_contracts_dates_are_not_taken_for_the_events(tmp_path):
    text = "case,activity,timestamp,start_date,end_date\n1,a,2024-03-01,2020-01-01,2030-01-01\n"
    (event,) = events(read(tmp_path, text))
    assert (event.time, event.started) == (utc(2024, 3, 1), None)


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "empty"),
        ("id,what\n1,a\n", {}, "--case COLUMN and --activity COLUMN. The columns are 'id', 'what'"),
        (CLEAN, {"activity": "name"}, "no column 'name'"),
        (CLEAN, {"timezone": "Mars/Base"}, "not a time zone"),
        (CLEAN, {"encoding": "nonsense"}, "nonsense"),
        (CLEAN + "8,Pay,Kim,2024-03", {}, "Line 4 stops short"),
        (CLEAN + '8,"Pay', {}, "Line 4: a quotation mark"),
        (CLEAN + "8,Pay,Kim,2024-03-01,1,5\n", {}, "Line 4 has 6 cells"),
        (CLEAN + "8,Pay,Kim,2024-02-30,1\n", {}, "Line 4, column 'timestamp': '2024-02-30'"),
        (CLEAN + "8,Pay,Kim,,1\n", {}, "Line 4 has no time"),
        (CLEAN + "Total,,,,3.75\n", {}, "Line 4 has no activity"),
        ("case,activity,time\n1,a,13/01/2024\n1,b,01/13/2024\n", {}, "Line 3.*with the day first"),
        ("case,activity,start,end\n1,a,2024-03-02,2024-03-01\n", {}, "Line 2.*before its start"),
        ("case,activity,start,end\n1,a,2024-03-02,\n", {}, "Line 2 has no time"),
        ("case,activity,logged\n1,a,2024-03-02\n", {}, "'logged' holds dates"),
        (gzip.compress(CLEAN.encode())[:-12], {}, "gzip data is cut off"),
        (b"PK\3\4 and no more", {}, "cut off or damaged"),
        (bytes(range(256)) * 8, {}, "not text"),
    ],
    ids=range(18),
)
def test_a_refusal_names_the_file_the_place_and_the_cause(tmp_path, content, options, message):
    with pytest.raises(InvalidInput, match=f"^log: .*{message}"):
        read(tmp_path, content, **options)


def test_a_missing_file_is_refused(tmp_path):
    with pytest.raises(InvalidInput, match=r"gone\.csv: It cannot be opened"):
        list(read_log(tmp_path / "gone.csv"))


def test_a_gzip_bomb_is_refused(tmp_path):
    with pytest.raises(InvalidInput, match="times its size"):
        read(tmp_path, gzip.compress(b"\n" * 2**20) * 100)


def test_a_workbook_reads_like_its_csv(tmp_path):
    log = [
        ["Permits"],
        [],
        [None, "case", "activity", "resource", "timestamp", "amount"],
        [None, "007", "Prüfen", "Zoë", datetime(2024, 3, 1, 9), 1.5],
        [None, "NA", "Pay", "José", datetime(2024, 3, 25, 10), 2.25],
    ]
    assert read(tmp_path, workbook(Notes=[["Read me"]], Log=log)) == read(tmp_path, CLEAN)


def test_a_workbooks_numbers_are_no_matter_of_spelling_but_its_texts_are(tmp_path):
    rows = [["case", "activity", "a", "b", "c"], [1, "x", 1.234, "1.200", "0,5"]]
    assert events(read(tmp_path, workbook(Log=rows)))[0].data == {"a": 1.234, "b": 1200, "c": 0.5}


def test_a_cell_merged_downwards_counts_for_each_row(tmp_path):
    book = openpyxl.Workbook()
    for row in (["case", "activity"], [7, "a"], [None, "b"]):
        book.active.append(row)
    book.active.merge_cells("A2:A3")
    book.save(tmp_path / "merged.xlsx")
    assert paths(read_log(tmp_path / "merged.xlsx")) == {"7": "ab"}


def test_of_two_sheets_with_logs_one_must_be_chosen(tmp_path):
    header = ["case", "activity", "date"]
    content = workbook(A=[header, [1, "a", date(2024, 1, 2)]], B=[header, [2, "b", date.today()]])
    with pytest.raises(InvalidInput, match="A, B each hold a log"):
        read(tmp_path, content)
    (trace,) = read(tmp_path, content, sheet="A")
    assert (trace.case, trace.started) == ("1", utc(2024, 1, 2))


def test_a_small_workbook_that_would_fill_the_memory_is_refused(tmp_path):
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["XFD1048576"] = 1
    book.save(tmp_path / "far.xlsx")
    with pytest.raises(InvalidInput, match="span 17,179,869,184 cells"):
        list(read_log(tmp_path / "far.xlsx"))

    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/workbook.xml", "")
        archive.writestr("xl/sharedStrings.xml", f"<sst><si><t>{'x' * 2**20}</t></si></sst>")
        archive.writestr("xl/worksheets/sheet1.xml", '<c t="s"><v>0</v></c>' * 2000)
    with pytest.raises(InvalidInput, match="up to 1024 MB"):
        read(tmp_path, content.getvalue())


def test_the_preview_shows_columns_even_when_a_role_is_missing(tmp_path):
    path = tmp_path / "log.csv"
    path.write_text("ticket,activity\n1,a\n1,b\n2,a\n")
    preview = preview_log(path)
    assert [(c.name, c.role, c.examples) for c in preview.columns] == [
        ("ticket", None, ["1", "2"]),
        ("activity", "activity", ["a", "b"]),
    ]
    assert "--case" in preview.problem
    chosen = preview_log(path, LogOptions(case="ticket"))
    assert (chosen.columns[0].role, chosen.problem) == ("case", None)
