import pytest
from msgspec.structs import replace

from benchmarks.causes_quality import PLANTED, WITHOUT_CAUSE, is_first, names_a_cause, permits
from engine_ext.analysis import LogAnalysis
from engine_ext.prediction.violation import Violation


@pytest.mark.parametrize("planted", PLANTED)
def test_a_planted_cause_is_ranked_first(planted):
    assert is_first(planted, 800, seed=1)


@pytest.mark.parametrize("kind", WITHOUT_CAUSE)
def test_chance_seasons_and_queues_name_no_cause(kind):
    assert not any(names_a_cause(kind, 400, seed) for seed in range(6))


def test_a_cause_comes_with_its_counts_and_an_interval_around_them():
    log = list(permits(800, 2, "A region"))
    [cause] = LogAnalysis(log).report(Violation.parse("duration > P14D")).causes
    late = {east: [] for east in (True, False)}
    for trace in log:
        late[trace.attributes["region"] == "east"].append((trace.ended - trace.started).days >= 14)

    assert cause.summary == "region is east"
    assert (cause.cases, cause.missed) == (len(late[True]), sum(late[True]))
    assert (cause.other_cases, cause.other_missed) == (len(late[False]), sum(late[False]))
    # A lognormal with a median of 14 days misses in 50%, and one of 10 days in 16.8%.
    assert 0 < cause.low < 0.5 - 0.168 < cause.high


def test_a_copy_of_a_cause_and_what_the_target_reads_are_not_named():
    log = [
        replace(t, attributes=t.attributes | {"office": t.attributes["region"].upper()})
        for t in permits(800, 3, "A region")
    ]
    assert [cause.name for cause in LogAnalysis(log).report().causes] == ["region"]
    assert LogAnalysis(log).report(Violation.parse("amount > 5000")).causes == []
