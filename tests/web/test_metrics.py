from datetime import timedelta

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.parser import text_string_to_metric_families

from engine_ext import Engine
from tests.runtime.models import deadline, gateway
from tests.web.clients import PREFIX, Api, mount


def samples(text):
    return {
        (sample.name.removeprefix("engine_ext_"), *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }


def test_any_node_reports_the_whole_engine(engine, database_url, clock):
    with Engine(database_url, clock=clock) as other:
        other.deploy(deadline("P1D"))
        cases = [other.start("p") for _ in range(3)]
        other.cases.suspend(cases[0].id)
        other.deploy(gateway("missing > 1"), label="broken")
        other.complete(other.start("p", version="broken").tasks[0].id)
    clock.advance(timedelta(days=1, minutes=1))
    host = mount(engine)
    assert host.test_client().get(f"{PREFIX}/api/metrics").status_code == 401
    answer = Api(host).send("GET /metrics")
    assert answer.content_type.startswith("text/plain; version=0.0.4")
    expected = {
        ("open_cases", "p", "running"): 3,
        ("open_cases", "p", "suspended"): 1,
        ("open_tasks", "user", "p"): 2,
        ("open_incidents", "p"): 1,
        ("overdue_timers", "p"): 2,
        ("timer_delay_seconds", "p"): 60,
        ("follower_lag_events", "ppis"): 6,
        ("step_seconds_count",): 6,
        ("step_seconds_bucket", "+Inf"): 6,
    }
    assert {key: samples(answer.text)[key] for key in expected} == expected
    engine.run_due()
    (registry := CollectorRegistry()).register(engine.metrics)
    after = samples(generate_latest(registry).decode())
    assert (after["overdue_timers", "p"], after["follower_lag_events", "ppis"]) == (0, 0)
