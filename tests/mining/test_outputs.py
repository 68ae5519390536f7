import random
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from lxml import etree

from benchmarks.mining_models import Models
from benchmarks.mining_quality import mined
from engine_ext.core.errors import InvalidInput
from engine_ext.core.events import Event, Trace
from engine_ext.mining import Miner
from engine_ext.mining.heuristics import neighbours, reachable
from tests.mining.logs import BEGIN, discover, traces
from tests.mining.test_concurrency import interleaved


def assert_sound(bpmn):
    """Plays out every state by BPMN's own rules, knowing nothing of how the file was made."""
    process = etree.fromstring(bpmn).find("{*}process")
    kinds = {node.get("id"): etree.QName(node).localname for node in process}
    ins, outs = defaultdict(list), defaultdict(list)
    for flow in process.iter("{*}sequenceFlow"):
        outs[flow.get("sourceRef")].append(flow.get("id"))
        ins[flow.get("targetRef")].append(flow.get("id"))
    first = frozenset(outs["start"])
    states, pending, steps, fired = {first}, [first], [], set()
    while pending:
        state = pending.pop()
        for node, flows in ins.items():
            takes = [flows] if kinds[node] == "parallelGateway" else [[flow] for flow in flows]
            gives = [[f] for f in outs[node]] if kinds[node] == "exclusiveGateway" else [outs[node]]
            for taken in filter(state.issuperset, takes):
                for given_flows in gives:
                    rest = state.difference(taken)
                    assert rest.isdisjoint(given_flows), "two tokens on one flow"
                    assert node != "end" or not rest, "tokens are left at the end"
                    after = rest.union(given_flows)
                    fired.add(node)
                    steps.append((after, state))
                    if after not in states:
                        states.add(after)
                        pending.append(after)
    assert reachable([frozenset()], neighbours(steps)) == states, "a state cannot end"
    assert fired == {n for n, kind in kinds.items() if kind not in ("sequenceFlow", "startEvent")}


def test_the_soundness_check_notices_a_deadlock():
    bpmn = discover(["A B D", "A C D"]).bpmn()
    with pytest.raises(AssertionError, match=r"left at the end|two tokens"):
        assert_sound(bpmn.replace(b"exclusiveGateway", b"parallelGateway"))


WORDS = st.lists(st.sampled_from("ABCDEF"), max_size=7).map(" ".join)


@given(st.lists(st.tuples(WORDS, st.integers(1, 12)), max_size=8), st.booleans())
@example([], False)
@example([("A A", 1)], True)
@settings(max_examples=60)
def test_the_bpmn_of_any_log_is_sound(variants, unfinished):
    log = traces([case for case, count in variants for _ in range(count)])
    for trace in log if unfinished else ():
        trace.status = "running"
    assert_sound(mined(log).discover().bpmn())


@given(st.lists(st.lists(WORDS, min_size=1, max_size=2), min_size=2, max_size=3), st.integers())
@settings(max_examples=25)
def test_the_bpmn_of_tangled_concurrency_is_sound(branches, seed):
    draw = random.Random(seed)

    def case():
        chosen = (draw.choice(ways).split()[:3] for ways in branches)
        own = (" ".join(t if t == "A" else f"{t}{n}" for t in ts) for n, ts in enumerate(chosen))
        return interleaved(draw, *own)

    assert_sound(discover([case() for _ in range(40)]).bpmn())


def test_the_bpmn_of_a_changed_model_is_sound_and_has_each_task_once():
    models = Models(1)
    before = models.model()
    log = models.log(before, range(150)) + models.log(models.changed(before), range(150, 250))
    found = mined(log).discover()
    assert_sound(found.bpmn())
    names = Counter(task.get("name") for task in etree.fromstring(found.bpmn()).iter("{*}userTask"))
    assert names == Counter(task.name for task in found.model.activities)
    assert b"parallelGateway" in found.bpmn()


def texts(svg):
    return [text.text for text in etree.fromstring(svg).iter("{*}text")]


def edge_count(svg):
    return svg.count('class="edge"')


def test_the_map_shows_counts_or_times():
    found = discover(["A B"] * 3)
    assert Counter(texts(found.svg())) == {"Start": 1, "End": 1, "A": 1, "B": 1, "3": 2, " 3": 3}
    assert " 3 minutes (100%)" in texts(found.svg("time"))


def test_detail_runs_from_the_main_paths_to_every_succession():
    found = discover(["A B C D"] * 30 + ["A C D", "A C D", "A C D", "A D"])
    assert [edge_count(found.svg(detail=detail)) for detail in (0, 0.5, 1)] == [5, 6, 7]


def test_what_is_retired_stays_on_the_map():
    svg = discover(["A B D", "A C D"] * 30 + ["A C D"] * 60).svg()
    assert "retired" in texts(svg)
    assert svg.count("stroke-dasharray") == 3


@pytest.mark.parametrize(
    "name", ["<b>x</b>", '"];n9[a="b', "a&amp;b", "\\N\\", "<script>", "ü😀", "a&#0;", "\\\\E\\T"]
)
def test_names_stay_text(name):
    found = mined([Trace("1", [Event("1", name, BEGIN)])]).discover()
    assert name in texts(found.svg())
    assert f"{name}: ran 1 time" in etree.fromstring(found.svg()).xpath("//text()")
    assert etree.fromstring(found.bpmn()).find(".//{*}userTask").get("name") == name


def test_names_that_xml_cannot_hold_are_drawn():
    found = mined([Trace("1", [Event("1", name, BEGIN) for name in ("\0", " ", "x" * 9999)])])
    assert edge_count(found.discover().svg()) == 4


def test_an_empty_map_says_so():
    assert "No events yet" in texts(Miner().discover().svg("time"))


@pytest.mark.parametrize("wrong", [{"view": "cost"}, {"detail": 2}, {"detail": float("nan")}])
def test_a_wrong_view_or_detail_is_refused(wrong):
    with pytest.raises(InvalidInput, match="map"):
        Miner().discover().svg(**wrong)


def test_threads_may_draw_at_once():
    found = discover(["A B C D", "A C B D", "A D"] * 3)
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(lambda _: found.svg(), range(100))) == {found.svg()}
