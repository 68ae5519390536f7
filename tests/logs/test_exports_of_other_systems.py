"""Tables as ERP systems, ticket systems and localised spreadsheets save them."""

import pytest

from engine_ext.core.errors import InvalidInput
from tests.logs.files import events, paths, read, utc, xes_event, xes_log, xes_trace


@pytest.mark.parametrize(
    ("header", "row", "options"),
    [
        ("Fall-ID;Aktivität;Bearbeiter;Datum;Uhrzeit", "25.03.2024;14:30:00", {}),
        (
            "Fall;Aktivität;Benutzer;Datum;Uhrzeit",
            "25.03.2024 00:00;14:30",
            {"timestamp": "Datum"},
        ),
        ("Zaaknummer;Activiteit;Medewerker;Datum;Tijd", "25-3-2024;14:30", {}),
        ("Zaak;Activiteit;Gebruiker;Tijdstip", "25 mrt. 2024 14:30", {}),
        ("case;activity;user;Zeitstempel", "25. März 2024 15:30 MEZ", {}),
        ("case;activity;user;time", "2024-03-25 16:30:00 CEST", {}),
        ("case;activity;user;Datum;Uhrzeit", "45376;14:30", {}),
        ("case;activity;user;ERDAT;ERZET", "20240325;143000", {"timestamp": "ERDAT"}),
        ("case;activity;user;UDATE;UTIME", "20240325;143000", {"timestamp": "UTIME"}),
        ("case;activity;user;Posting Date;Time", "3/25/24;2:30 PM", {"timestamp": "Posting Date"}),
        ("case;activity;user;date;time", "250324;14:30", {"date_format": "%d%m%y %H:%M"}),
    ],
)
def test_one_event_in_several_dialects(tmp_path, header, row, options):
    (event,) = events(read(tmp_path, f"{header}\n7;a;kim;{row}\n".encode("cp1252"), **options))
    assert (event.case, event.activity, event.participant) == ("7", "a", "kim")
    assert (event.time, event.data) == (utc(2024, 3, 25, 14, 30), {})


def test_start_and_end_may_each_stand_in_two_columns(tmp_path):
    header = "case,activity,Start Date,Start Time,End Date,End Time\n"
    (event,) = events(read(tmp_path, header + "1,a,2024-01-01,23:00,2024-01-02,08:00\n"))
    assert (event.started, event.time) == (utc(2024, 1, 1, 23), utc(2024, 1, 2, 8))


def test_a_duration_is_not_taken_for_the_time_of_day(tmp_path):
    (event,) = events(read(tmp_path, "case,activity,Date,Time Spent\n1,a,2024-01-01,1:30\n"))
    assert (event.time, event.data) == (utc(2024, 1, 1), {"Time Spent": "1:30"})


def test_midnight_empty_dates_and_truth_values_as_sap_and_excel_write_them(tmp_path):
    text = (
        "case;activity;timestamp;due;urgent\n"
        "1;a;31.01.2024 23:00:00;00.00.0000;WAHR\n"
        "1;b;31.01.2024 24:00:00;05.02.2024;FALSCH\n"
    )
    first, second = events(read(tmp_path, text))
    assert first.data == {"urgent": True}
    assert (second.time, second.data) == (
        utc(2024, 2, 1),
        {"due": utc(2024, 2, 5), "urgent": False},
    )


def test_work_may_last_into_the_hour_that_is_repeated(tmp_path):
    text = "case,activity,start,end\n1,a,2024-10-27 02:50,2024-10-27 02:10\n"
    (event,) = events(read(tmp_path, text, timezone="Europe/Berlin"))
    assert (event.started, event.time) == (utc(2024, 10, 27, 0, 50), utc(2024, 10, 27, 1, 10))


def test_a_cases_status_is_not_taken_for_a_lifecycle(tmp_path):
    text = "case,activity,status\n1,a,Started\n1,b,Started\n1,c,Completed\n2,a,Completed\n"
    assert paths(read(tmp_path, text)) == {"1": "abc", "2": "a"}


def test_a_cases_start_and_end_are_not_taken_for_its_events(tmp_path):
    text = "case,activity,Timestamp,Start Time,End Time\n" + "".join(
        f"{case},{name},2024-01-0{day},2024-01-01,2024-01-04\n"
        for case in range(5)
        for name, day in zip("dcba", "4321", strict=True)
    )
    with pytest.raises(InvalidInput, match=r"'End Time' is the same.*'Timestamp'.*--timestamp"):
        read(tmp_path, text)
    with pytest.raises(InvalidInput, match=r"'Start Time' is the same.*--start ''"):
        read(tmp_path, text, timestamp="Timestamp")
    assert paths(read(tmp_path, text, timestamp="Timestamp", start=""))["0"] == "abcd"


def test_ids_that_a_spreadsheet_rounded_are_refused(tmp_path):
    with pytest.raises(InvalidInput, match=r"Line 3: a spreadsheet has rounded .* 4,50001E\+11"):
        read(tmp_path, "case;activity\n17;a\n4,50001E+11;a\n")


def test_cases_that_reached_no_end_activity_are_running(tmp_path):
    text = (
        "case,activity,lifecycle,time\n"
        "1,a,complete,2024-01-01\n1,z,complete,2024-01-02\n"
        "2,a,complete,2024-01-03\n2,z,start,2024-01-04\n"
    )
    states = [("completed", utc(2024, 1, 2)), ("running", None)]
    assert [(t.status, t.ended) for t in read(tmp_path, text, end=("y", "z"))] == states
    filtered = read(tmp_path, text, end=("z",), where=("activity=a",))
    assert [trace.status for trace in filtered] == ["completed", "running"]
    xes = xes_log(xes_trace("1", xes_event("z")), xes_trace("2", xes_event("a")))
    assert [trace.status for trace in read(tmp_path, xes, end=("z",))] == ["completed", "running"]
    with pytest.raises(InvalidInput, match="No case in the log reaches x"):
        read(tmp_path, text, end=("x",))


@pytest.mark.parametrize(
    "where",
    ["resource=kim", "Participant=KIM", "order type=a", "case:REGION=north", "region=north"],
)
def test_a_filter_finds_its_column_in_any_letter_case(tmp_path, where):
    text = "Case,Activity,Resource,Order_Type,case:Region\n1,x,kim,a,north\n2,x,lee,b,south\n"
    assert paths(read(tmp_path, text, where=(where,))) == {"1": "x"}
