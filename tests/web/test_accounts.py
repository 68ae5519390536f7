from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from engine_ext import Conflict, Engine, InvalidInput, NotFound
from engine_ext.web import Accounts, User
from engine_ext.web.accounts import Throttled, WrongPassword
from engine_ext.web.accounts.throttle import Throttle
from tests.runtime.models import snapshot
from tests.web.clients import PASSWORD


@pytest.fixture
def accounts(engine, clock):
    return Accounts(engine, clock=clock)


@pytest.fixture
def scratch_accounts(scratch_engine, clock):
    return Accounts(scratch_engine, clock=clock)


def test_a_session_follows_its_user_and_no_secret_is_stored(accounts, engine, clock):
    accounts.users.add(" Kim ", "worker", PASSWORD, by="root")
    session = accounts.log_in("KIM", PASSWORD)
    token = accounts.tokens.create("kim", "script").secret
    assert accounts.session_user(session) == accounts.tokens.user(token) == User("Kim", "worker")
    assert accounts.session_user(token) is accounts.tokens.user(session) is None

    stored = repr(snapshot(engine))
    assert not any(secret in stored for secret in (PASSWORD, session[-20:], token[-20:]))

    accounts.users.set_role("kim", "viewer")
    assert accounts.session_user(session).role == accounts.tokens.user(token).role == "viewer"
    clock.advance(timedelta(hours=12))
    assert accounts.session_user(session) is None
    assert accounts.tokens.user(token)
    assert [(entry.action, entry.by) for entry in engine.audit.list()][-1] == ("add user", "root")


def test_sessions_end_with_the_password_and_tokens_with_the_user(scratch_accounts):
    accounts = scratch_accounts
    accounts.users.add("kim", "worker", PASSWORD)
    session, token = accounts.log_in("kim", PASSWORD), accounts.tokens.create("kim", "t").secret
    with pytest.raises(WrongPassword):
        accounts.change_password("kim", "not the password", "a new password")
    assert accounts.session_user(session)
    accounts.change_password("kim", PASSWORD, "a new password")
    assert accounts.session_user(session) is None
    assert accounts.tokens.user(token)

    session = accounts.log_in("kim", "a new password")
    accounts.users.remove("kim")
    accounts.users.add("kim", "administrator")
    assert accounts.session_user(session) is accounts.tokens.user(token) is None


def test_tokens_expire_and_are_revoked_only_by_their_user(accounts, clock):
    accounts.users.add("erp", "worker")
    accounts.users.add("other", "worker")
    brief = accounts.tokens.create("erp", "brief", lifetime=timedelta(days=1))
    lasting = accounts.tokens.create("erp", "lasting")
    clock.advance(timedelta(days=1))
    assert accounts.tokens.user(brief.secret) is None
    with pytest.raises(NotFound):
        accounts.tokens.revoke(lasting.token.id, user="other")
    assert accounts.tokens.user(lasting.secret)
    accounts.tokens.revoke(lasting.token.id, user="erp")
    assert accounts.tokens.user(lasting.secret) is None
    assert accounts.tokens.list() == [brief.token]


@pytest.mark.parametrize("name", ["erp", "nobody", "nul\0"])
def test_without_a_password_nobody_logs_in(scratch_accounts, name):
    scratch_accounts.users.add("erp", "worker")
    with pytest.raises(WrongPassword):
        scratch_accounts.log_in(name, "")


@pytest.mark.parametrize(
    ("user", "message"),
    [
        (("", "viewer"), "1 to 100"),
        (("a\nb", "viewer"), "printable"),
        (("a/b", "viewer"), "slash"),
        (("kim", "boss"), "viewer, worker, system, owner, administrator"),
        (("kim", "viewer", "short"), "10 to 1000"),
    ],
)
def test_bad_users_are_refused(scratch_accounts, user, message):
    with pytest.raises(InvalidInput, match=message):
        scratch_accounts.users.add(*user)
    assert scratch_accounts.users.list() == []


def test_the_set_up_link_works_once_and_the_last_administrator_stays(accounts):
    assert accounts.needs_setup()
    code, of_another_node = accounts.new_setup_code(), accounts.new_setup_code()
    with pytest.raises(InvalidInput):
        accounts.set_up(code, "kim", "short")
    accounts.set_up(code, "kim", PASSWORD)
    assert not accounts.needs_setup()
    for used in (code, of_another_node, ""):
        with pytest.raises(NotFound, match="set-up link"):
            accounts.set_up(used, "eve", PASSWORD)

    accounts.users.add("script", "administrator")  # cannot log in, so does not count
    with pytest.raises(Conflict, match="last administrator"):
        accounts.users.remove("Kim")
    with pytest.raises(Conflict, match="last administrator"):
        accounts.users.set_role("kim", "owner")
    with pytest.raises(Conflict, match="already"):
        accounts.users.add("KIM", "viewer")


def test_a_new_link_recovers_a_lost_password_for_a_day(scratch_accounts, clock):
    scratch_accounts.users.add("kim", "administrator", "a forgotten password")
    stale = scratch_accounts.new_setup_code()
    clock.advance(timedelta(days=1))
    with pytest.raises(NotFound):
        scratch_accounts.set_up(stale, "kim", PASSWORD)
    scratch_accounts.set_up(scratch_accounts.new_setup_code(), "kim", PASSWORD)
    assert scratch_accounts.log_in("kim", PASSWORD)


def test_guesses_sent_at_once_to_two_nodes_share_one_limit(engine, database_url, clock):
    def passes(throttle):
        try:
            throttle.attempt("kim", "10.0.0.1")
        except Throttled:
            return False
        return True

    with Engine(database_url) as other, ThreadPoolExecutor(4) as pool:
        nodes = [Throttle(node.db, clock) for node in (engine, other)]
        assert sum(pool.map(passes, nodes * 10)) == 5
        assert Accounts(engine).signing_key() == Accounts(other).signing_key()


def test_throttling_spares_the_user_elsewhere_and_ends(scratch_accounts, scratch_engine, clock):
    scratch_accounts.users.add("kim", "viewer", PASSWORD)
    throttle = Throttle(scratch_engine.db, clock)
    for _ in range(5):
        throttle.attempt("Kim", "stranger")
    clock.advance(timedelta(minutes=5))
    with pytest.raises(Throttled, match="10 minutes"):
        scratch_accounts.log_in("kim", PASSWORD, "stranger")
    assert scratch_accounts.log_in("kim", PASSWORD, "desk")
    clock.advance(timedelta(minutes=10))
    assert scratch_accounts.log_in("kim", PASSWORD, "stranger")


@pytest.mark.parametrize(("limit", "attempt"), [(50, "kim {}"), (100, "{} 10.0.0.1")])
def test_guesses_spread_over_addresses_or_names_are_limited(scratch_engine, clock, limit, attempt):
    throttle = Throttle(scratch_engine.db, clock)
    for number in range(limit):
        throttle.attempt(*attempt.format(number).split())
    with pytest.raises(Throttled):
        throttle.attempt(*attempt.format(limit).split())
