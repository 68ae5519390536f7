"""The permit office example in Chromium, as each of its people."""

import re

import holidays
import numpy as np
from playwright.sync_api import expect

from engine_ext.core.resources import data_folder
from tests.runtime.permits import go
from tests.web.clients import PASSWORD, Api, accounts_of
from tests.web.test_browser import browser, site  # noqa: F401

PEOPLE = {"kim": ["north"], "lee": ["north"], "sam": ["south"]}


def ending(after, working_days):
    day = np.busday_offset(after, working_days, holidays=list(holidays.NL(years=2030))).item()
    return f"ends with {day:%a} {day.day} {day:%b %Y}"


def test_a_permit_goes_through_the_office(site):  # noqa: F811
    page, engine = site.page, site.engine
    folder = data_folder("bpmn") / "permit"
    version = engine.deploy(folder / "office.bpmn", folder / "fee.dmn", *folder.glob("*.form"))
    assert version.notes == []
    users = accounts_of(site.host).users
    users.add("ada", "owner", PASSWORD)
    for name, groups in PEOPLE.items():
        users.add(name, "worker", PASSWORD, groups=groups)

    def become(name):
        page.context.clear_cookies()
        page.goto(f"{site.url}/login")
        site.fill("Name", name)
        site.fill("Password", PASSWORD)
        page.keyboard.press("Enter")
        page.wait_for_url(re.compile(r"/(tasks)?(\?.*)?$"))

    def open_task(name):
        page.goto(f"{site.url}/tasks")
        site.follow(name)

    def field(label):
        return page.get_by_label(label)

    def complete():
        site.press("Complete the task")
        site.see("is completed")

    go(engine, "03-04")
    become("kim")
    page.goto(f"{site.url}/process/permit_office/start")
    field("District").select_option(label="North")
    field("Street and number").fill("Mill Lane 4")
    field("Postcode").fill("1234 AB")
    field("Height in metres").fill("-5")
    page.eval_on_selector("main form", "form => form.noValidate = true")  # leave it to the server
    site.press("Start the case")
    site.see("Height in metres must be at least 0")
    field("Height in metres").fill("9")
    site.press("Start the case")
    site.see(ending("2030-03-04", 40))
    case_page = page.url

    become("sam")
    page.goto(f"{site.url}/tasks")
    site.see("No task is waiting")
    assert page.goto(case_page).status == 404

    become("kim")
    open_task("Send the invoice")
    expect(field("Fee in euros")).to_have_value("900")
    expect(field("Fee in euros")).not_to_be_editable()
    field("Invoice number").fill("INV-1001")
    complete()
    bank = Api(site.host, "system")
    payment = {"name": "Fee paid", "key": "INV-1001", "id": "transfer-7"}
    assert bank("POST /messages", payment)["status"] == "delivered"

    go(engine, "03-08")
    open_task("Check the file")
    field("Soil survey").check()
    complete()
    go(engine, "05-03")  # past the first date
    page.goto(f"{site.url}/tasks")
    expect(page.get_by_role("row").last).to_contain_text("Deadline paused")
    expect(page.locator("main")).not_to_contain_text("overdue")
    open_task("Await documents")
    complete()
    site.see(ending("2030-05-03", 36))  # four days had gone before the pause

    open_task("Check the file")
    field("The file is complete").check()
    expect(field("Soil survey")).to_be_hidden()
    complete()
    go(engine, "06-24")
    become("ada")
    page.goto(case_page)
    site.see("Tell the applicant when to expect a decision")
    site.follow("Deadlines and repair")
    page.get_by_text("Extend it").click()
    site.press("Extend")
    site.see(ending("2030-05-03", 36 + 30))

    become("kim")
    open_task("Assess the plan")
    site.press("Take this task")
    field("Grant").check()
    field("Grounds").fill("It fits the zoning plan.")
    complete()
    open_task("Review the assessment")
    site.see("four-eyes rule")
    expect(page.get_by_role("button", name="Complete the task")).to_have_count(0)

    go(engine, "08-07")
    become("lee")
    open_task("Review the assessment")
    site.see("The proposal is to grant the permit.")
    field("I agree with the proposal").check()
    complete()
    [case] = engine.cases.search(status="completed")
    assert case.variables["site"] == {"street": "Mill Lane 4", "postcode": "1234 AB"}
    engine.run_due()
    [figures] = engine.ppis.summary("permit_office", "decision_time").versions
    assert (figures.measured, figures.missed, engine.incidents.list()) == (1, 0, [])
