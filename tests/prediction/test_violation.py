import pytest
from msgspec.structs import replace

from engine_ext.core.errors import InvalidInput
from engine_ext.core.events import Event, Trace
from engine_ext.prediction.training.cases import learn_finality
from engine_ext.prediction.training.dataset import prepare
from engine_ext.prediction.training.settings import Settings
from engine_ext.prediction.truth import label_finished
from engine_ext.prediction.violation import Finality, OutcomeWatcher, Violation
from tests.prediction.parcels import DAY, START, parcels

CLAIM = Trace(
    "1",
    [
        Event("1", "Check", START + DAY, data={"amount": 70}),
        Event("1", "P1D review", START + 3 * DAY),
        Event("1", "Pay out", START + 5 * DAY, data={"amount": 120}),
    ],
    {"deadline": START + 2 * DAY, "due date": "2030-01-09", "budget": 100},
    START,
    START + 5 * DAY,
)


@pytest.mark.parametrize(
    ("text", "missed"),
    [
        ("ended_at > deadline", True),
        ("= ended_at > deadline", True),
        ("ended_at > variables['due date']", False),
        ("duration > P5D", False),
        ("duration >= P5D", True),
        ("duration > P4DT23H and amount > budget", True),
        ("duration > '6 days'", False),
        ("ended_at > started_at + P4D", True),
        ("Pay out occurs", True),
        ("'Pay out' never occurs", False),
        ("Reject does not occur", True),
        ("P1D review occurs", True),
        ("'P1D review' in activities", True),
        ("len(activities) > 3", False),
    ],
)
def test_expressions(text, missed):
    assert Violation.parse(text).missed(CLAIM) is missed


@pytest.mark.parametrize("text", ["ended_at > deadline", "deadline < ended_at", "duration > P2D"])
def test_a_passed_deadline_shows_the_outcome(text):
    standings = list(OutcomeWatcher(Violation.parse(text), Finality()).walk(CLAIM))
    assert [standing.outcome for standing in standings] == [None, True, True]
    assert standings[0].deadline == START + 2 * DAY


def test_a_note_writes_no_variable():
    note = Event("1", "Adapted", START + 5 * DAY, kind="note", data={"amount": 0})
    assert Violation.parse("amount > budget").missed(replace(CLAIM, events=[*CLAIM.events, note]))


def test_an_extended_deadline_puts_the_outcome_back_in_doubt():
    events = [
        *CLAIM.events[:2],
        Event("1", "Extend", START + 4 * DAY, data={"deadline": "2031-01-01"}),
    ]
    watcher = OutcomeWatcher(Violation.parse("ended_at > deadline"), Finality())
    assert [s.outcome for s in watcher.walk(replace(CLAIM, events=events))] == [None, True, None]


@pytest.mark.parametrize(
    ("text", "when_true", "when_false"),
    [
        ("Repack occurs", True, False),
        ("Customs never occurs", False, True),
        ("damaged", True, True),
        ("len(activities) == 5", False, False),
    ],
)
def test_training_learns_which_answers_are_final(text, when_true, when_false):
    violation = Violation.parse(text)
    finality = learn_finality(violation, label_finished(violation, parcels(100)), ())
    assert finality == Finality(when_true, when_false)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("ended_at > dedline", "'dedline' is not set.*deadline"),
        ("duration > 56", "write a span such as P56D"),
        ("ended_at > budget", "100, which is no date"),
    ],
)
def test_a_violation_that_fits_no_case_names_the_cause(text, message):
    with pytest.raises(InvalidInput, match=message):
        label_finished(Violation.parse(text), [CLAIM])


def test_a_name_with_spaces_is_met_with_its_spelling():
    with pytest.raises(InvalidInput, match=r"cannot be read.*variables\['due date'\]"):
        Violation.parse("ended_at > Due Date")


def test_a_deadline_may_allow_the_whole_of_its_day():
    on_the_day = replace(CLAIM, ended=START + 2.5 * DAY)
    assert Violation.parse("ended_at > deadline").missed(on_the_day)
    assert not Violation.parse("ended_at > deadline + P1D").missed(on_the_day)


@pytest.mark.parametrize("column", ["Due Date", "Fällig am"])
def test_a_tables_deadline_column_is_chosen_and_is_no_leak(column):
    """Work ends close to its deadline, and in a plain table that stands on the events."""
    cases = []
    for number in range(100):
        case, started = str(number), START + 30 * number * DAY
        due = started + (2 + number % 20) * DAY
        ended = due + (0.1 if number % 3 else -0.1) * DAY
        events = [Event(case, "Open", started, data={column: due}), Event(case, "Close", ended)]
        cases.append(Trace(case, events, {}, started, ended))
    dataset = prepare(cases, None, Settings())
    assert dataset.violation.description == f"ended_at > variables[{column!r}]"
    assert dataset.inputs.finality.hidden == ()
