import pytest

from tests.runtime.test_message_delivery import instalments, waits
from tests.web.visitors import Visitor


@pytest.fixture
def case(scratch_engine):
    scratch_engine.deploy(instalments())
    return scratch_engine.start("p", key="K")


def test_a_send_from_an_old_page_does_not_answer_the_next_wait(host, scratch_engine, case):
    page = Visitor(host).open(f"/cases/{case.id}")
    assert "paid is delivered" in page.submit("Send").source
    again = page.submit("Send", variables="amount = 5")
    assert (again.status, waits(scratch_engine, case)) == (409, ["second"])
    assert "has moved on" in again.source


def test_a_held_copy_shows_on_its_case_and_in_the_list(host, scratch_engine, case):
    for _ in range(2):
        scratch_engine.messages.send("paid", {"amount": 25}, key="K")
    owner = Visitor(host, "owner")
    assert "already received" in owner.open(f"/cases/{case.id}").text
    assert "It is delivered" in owner.open("/messages").submit("Release").source
    assert scratch_engine.instance(case.id).status == "completed"
