"""A short version of `benchmarks/faults_quality.py`."""

from benchmarks.faults_quality import run
from tests.conftest import need
from tests.postgres_cluster import Cluster, programs


def assert_whole(breaches, acknowledged):
    assert {promise: count for promise, count in breaches.items() if count} == {}
    assert acknowledged > 400


def test_killed_nodes_lose_nothing_on_sqlite(tmp_path):
    assert_whole(*run(tmp_path, cases=120, kills=6))


def test_killed_nodes_and_a_crashing_server_lose_nothing_on_postgres(tmp_path):
    need(programs(), "PostgreSQL's server programs")
    with Cluster() as cluster:
        assert_whole(*run(tmp_path, cases=120, kills=6, cluster=cluster, crashes=1))
