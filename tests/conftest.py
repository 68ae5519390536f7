"""Fixtures for what a machine may lack. A test that needs one is skipped, or fails in CI."""

import gc
import os
import shutil
from contextlib import closing
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import pytest
from flask import Flask
from hypothesis import settings
from jinja2 import FileSystemBytecodeCache
from werkzeug.routing import Rule
from werkzeug.security import generate_password_hash

from engine_ext.core.clock import ManualClock
from tests.databases import Schemas, SQLiteTemplate

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_collection_finish():
    """Spares every later collection of garbage the walk through all that was imported."""
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(scope="session", autouse=True)
def quick_web_apps(tmp_path_factory):
    """Many tests build an app. They share compiled templates and routes, and hash cheaply."""
    compile_builder, builders = Rule._compile_builder, {}

    def shared_builder(rule, append_unknown=True):
        key = (rule.rule, rule.endpoint, append_unknown)
        if key not in builders:
            builders[key] = compile_builder(rule, append_unknown)
        return builders[key]

    templates = FileSystemBytecodeCache(tmp_path_factory.mktemp("templates"))
    cheap_hash = partial(generate_password_hash, method="scrypt:1024:8:1")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Rule, "_compile_builder", shared_builder)
        patch.setattr(Flask, "jinja_options", {"bytecode_cache": templates})
        patch.setattr("engine_ext.web.accounts.users.generate_password_hash", cheap_hash)
        yield


def need(found, what):
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")
    return found


@pytest.fixture(scope="session")
def shared_data():
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    need(folder.is_dir(), "the public logs and diagrams in ../shared/data")
    return folder


@pytest.fixture(scope="session")
def chromium():
    return need(shutil.which("chromium"), "Chromium on the PATH")


@pytest.fixture(scope="session")
def nginx():
    need(shutil.which("openssl"), "openssl on the PATH")
    return need(shutil.which("nginx") or shutil.which("/usr/sbin/nginx"), "nginx on the PATH")


@pytest.fixture(scope="session", autouse=True)
def sqlite_template(tmp_path_factory):
    template = SQLiteTemplate(tmp_path_factory.mktemp("template") / "empty.db")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("engine_ext.db.migrate", template.migrate)
        yield template.path


@pytest.fixture(scope="session")
def schemas():
    server = need(
        os.environ.get("ENGINE_EXT_TEST_POSTGRES"), "a PostgreSQL URL in ENGINE_EXT_TEST_POSTGRES"
    )
    import psycopg

    with (
        psycopg.connect(server, autocommit=True) as connection,
        closing(Schemas(server, connection)) as made,
    ):
        yield made


def opens_an_engine(request):
    """Only then is the database migrated beforehand: other tests may need it bare."""
    used = set(request.fixturenames)
    return "database_url" in used and not used.isdisjoint({"engine", "scratch_engine"})


@pytest.fixture
def postgres_url(schemas, request):
    """A schema of its own on the server that ENGINE_EXT_TEST_POSTGRES names, with no rows."""
    with schemas.migrated() if opens_an_engine(request) else schemas.bare() as url:
        yield url


@pytest.fixture(params=["sqlite", "postgres"])
def database_url(request, tmp_path, sqlite_template):
    if request.param == "postgres":
        return request.getfixturevalue("postgres_url")
    if opens_an_engine(request):
        shutil.copy(sqlite_template, tmp_path / "engine.db")
    return str(tmp_path / "engine.db")


@pytest.fixture
def clock():
    return ManualClock(datetime(2030, 1, 1, tzinfo=UTC))


@pytest.fixture
def engine(database_url, clock):
    from engine_ext import Engine

    with Engine(database_url, clock=clock, durability="normal") as opened:
        yield opened
