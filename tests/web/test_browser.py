"""An owner's whole job, in Chromium, from an empty database."""

import logging
import random
import re
import threading
from datetime import timedelta

import pytest
from playwright.sync_api import expect, sync_playwright
from werkzeug.serving import make_server

from engine_ext import Engine
from engine_ext.web.app import setup_path
from tests.runtime.models import chain, gateway
from tests.web.clients import PASSWORD, PREFIX, accounts_of, mount
from tests.web.populated import MARKUP, populate
from tests.web.visitors import page_paths

QUIET = "--disable-background-networking --disable-component-update --disable-sync --no-first-run"


@pytest.fixture(scope="module")
def browser(chromium):
    with sync_playwright() as playwright:
        launched = playwright.chromium.launch(executable_path=chromium, args=QUIET.split())
        yield launched
        launched.close()


class Site:
    """A served host application, and a page that notes what no page may do."""

    def __init__(self, engine, browser):
        self.engine, self.host, self.faults = engine, mount(engine), []
        self.app = self.host.extensions["engine_ext"].app
        self.server = make_server("127.0.0.1", 0, self.host, threaded=True)
        threading.Thread(target=self.server.serve_forever, args=(0.05,), daemon=True).start()
        self.url = f"http://127.0.0.1:{self.server.port}{PREFIX}"
        self.page = page = browser.new_page(timezone_id="Europe/Amsterdam")
        page.on("console", lambda line: line.type == "error" and self.faults.append(line.text))
        page.on("pageerror", lambda error: self.faults.append(str(error)))
        page.on("request", self._note_if_elsewhere)

    def _note_if_elsewhere(self, request):
        if not request.url.startswith(f"{self.url}/"):
            self.faults.append(f"A request for {request.url}")

    def log_in(self):
        """By keyboard alone."""
        accounts_of(self.host).users.add("kim", "administrator", PASSWORD)
        self.page.goto(f"{self.url}/")
        expect(self.page.get_by_label("Name")).to_be_focused()
        for text, key in (("kim", "Tab"), (PASSWORD, "Enter")):
            self.page.keyboard.type(text)
            self.page.keyboard.press(key)
        self.see("Overview")

    def follow(self, name):
        self.page.get_by_role("link", name=name, exact=True).last.click()
        self.page.wait_for_load_state()

    def press(self, name):
        self.page.get_by_role("button", name=name, exact=True).first.click()

    def agree(self, name):
        self.page.get_by_role("dialog").get_by_role("button", name=name).click()

    def fill(self, label, text):
        self.page.get_by_label(label, exact=True).fill(text)

    def choose_file(self, label, name, content):
        file = {"name": name, "mimeType": "application/octet-stream", "buffer": content}
        self.page.get_by_label(label).set_input_files(file)

    def see(self, text):
        expect(self.page.locator("main")).to_contain_text(text, timeout=20_000)


@pytest.fixture
def site(browser, tmp_path, clock, caplog):
    caplog.set_level(logging.ERROR, "werkzeug")
    with Engine(tmp_path / "site.db", clock=clock, durability="normal") as engine:
        served = Site(engine, browser)
        yield served
        served.page.close()
        served.server.shutdown()


def feed(engine, cases):
    """Large permits take three times as long, and version A's extra task doubles that."""
    chance = random.Random(1)
    for _ in range(cases):
        size = chance.choice(["small", "large"])
        case = engine.start("p", {"size": size})
        while case.tasks:
            days = {"a": 0.1, "b": 1, "c": 4}[case.tasks[0].element] * chance.uniform(0.8, 1.2)
            engine.clock.advance(timedelta(days=days * (3 if size == "large" else 1)))
            case = engine.complete(case.tasks[0].id)
        engine.run_due()


def test_an_owner_does_the_whole_job(site):
    pytest.importorskip("torch")
    page, engine = site.page, site.engine
    page.goto(site.url + setup_path(site.app))
    site.fill("Name", "kim")
    site.fill("Password", PASSWORD)
    site.press("Set up")
    site.see("Start with a process")

    for label, file in {"A": chain("a", "b", "c"), "B": chain("a", "b")}.items():
        site.follow("Deploy a diagram")
        site.choose_file("BPMN and DMN files", *file)
        site.fill("Version label", label)
        site.press("Deploy")
        site.see(f"Version {label} is deployed")
    page.get_by_label("Compare with").select_option("A")
    site.see("From B to A")

    site.follow("PPIs")
    site.follow("Define a PPI")
    site.fill("Name", "cycle time")
    expect(page.get_by_label("The step to count")).to_be_hidden()
    site.fill("Target", "2 days")
    site.press("Save")
    site.see("The target is at most 2 days")

    site.follow("Experiment")
    site.follow("Set up an experiment")
    page.get_by_text("More settings").click()
    site.fill("Seed", "1")
    site.press("Start the experiment")
    site.see("No case has been routed yet")
    feed(engine, 100)

    site.follow("Overview")
    site.see("Task Task c")  # among the latest changes
    site.follow("Read the verdict")
    site.see("B is better than A on cycle time")
    site.press("Promote B")
    page.keyboard.press("Escape")
    assert engine.processes.get("p").active == "A"
    site.press("Promote B")
    site.agree("Promote B")
    site.see("B is promoted")
    assert engine.processes.get("p").active == "B"

    site.follow("Predictions")
    page.get_by_text("More settings").click()
    site.fill("Networks", "2")
    site.fill("Learning steps at most", "150")
    site.press("Train")
    expect(page.get_by_role("progressbar")).to_be_visible()
    engine.run_due()
    site.see("The latest training finished")  # without a reload
    site.follow("Model card")
    site.see("Do its risks come true?")

    site.follow("Adaptation")
    site.follow("Set costs and actions")
    site.fill("Set variables", "expedite = true")
    site.fill("A miss costs", "1000")
    site.fill("Adapting a case costs", "100")
    site.fill("Share of alarms left untreated", "0")
    site.press("Save")
    site.see("Set expedite to true")

    site.follow("Versions")
    site.follow("Start a case")
    site.fill("Reference", "APP-17")
    site.fill("Variables", "size = large")
    site.press("Start the case")
    site.follow("Open the task Task a")
    engine.clock.advance(timedelta(days=0.3))
    site.press("Complete the task")
    site.see("An alarm awaits approval")
    site.follow("Overview")
    site.follow("Review alarms")
    site.press("Approve APP-17")
    site.see("Adapted case APP-17")
    assert engine.cases.by_key("p", "APP-17").variables == {"size": "large", "expedite": True}

    site.follow("Mining")
    expect(page.get_by_role("group", name="Process map")).to_contain_text("Task b")
    page.get_by_label("Detail").press("End")
    expect(page).to_have_url(re.compile(r"/process/p/mining\?version=&view=frequency&.*detail=100"))
    expect(page.get_by_label("Detail")).to_be_focused()
    with page.expect_download() as download:
        page.get_by_role("link", name="Download the BPMN").click()
    assert download.value.path().read_bytes() == engine.mining.bpmn("p")
    assert site.faults == []


def test_a_log_is_chosen_once_for_its_previews_and_its_import(site):
    rows = [f"{case};{step};2029-01-0{n + 1}" for case in "123" for n, step in enumerate("XY")]
    site.log_in()
    site.follow("Import a log")
    site.choose_file("Log file", "log.csv", "\n".join(["Zaak;Stap;timestamp", *rows]).encode())
    site.press("Preview")
    site.see("X · Y")
    site.fill("Process id", "permits")
    site.page.get_by_label("Case", exact=True).select_option("Zaak")
    site.page.get_by_label("Activity", exact=True).select_option("Stap")
    site.press("Import")
    site.see("Waiting for a worker")
    site.engine.run_due()
    site.see("Imported 3 new cases and 6 events")  # without a reload
    site.follow("See the map")
    site.see("3 cases, 6 events")
    assert site.faults == []


def test_a_chosen_file_outlives_the_login(site):
    site.log_in()
    site.follow("Deploy a diagram")
    site.choose_file("BPMN and DMN files", *chain("a"))
    site.fill("Version label", "spring")
    site.engine.db.execute("DELETE FROM credentials")
    site.press("Deploy")
    with site.page.expect_popup() as opened:
        site.page.get_by_role("link", name="Log in, in a new tab").press("Enter")
    opened.value.get_by_label("Name").fill("kim")
    opened.value.get_by_label("Password").fill(PASSWORD)
    opened.value.keyboard.press("Enter")
    expect(opened.value.locator("main")).to_contain_text("Overview")
    site.press("Deploy")
    site.see("Version spring is deployed")


def test_a_long_text_outlives_the_login(site):
    site.engine.deploy(chain("a"))
    site.log_in()
    site.page.goto(f"{site.url}/process/p/start")
    site.fill("Variables", text := "grounds = " + "It fits. " * 8000)
    site.engine.db.execute("DELETE FROM credentials")
    site.press("Start the case")
    site.see("Your login has ended")
    assert site.page.get_by_label("Variables").input_value() == text


def test_typing_outlives_another_form_of_its_page_and_is_not_left_unasked(site):
    site.engine.deploy(chain("a"))
    task, asked = site.engine.start("p").tasks[0].id, []
    site.log_in()
    site.page.on("dialog", lambda dialog: (asked.append(dialog.type), dialog.dismiss()))
    site.page.goto(f"{site.url}/tasks/{task}")
    site.fill("Variables to set, if any", "amount = 5")
    site.press("Take this task")
    site.see("The task is yours")
    site.page.get_by_role("link", name="Case 1").click(no_wait_after=True)
    site.press("Complete the task")
    site.see("is completed")
    assert (site.engine.instance(1).variables, asked) == ({"amount": 5}, ["beforeunload"])


def test_long_names_widen_no_page_and_a_long_diagram_stays_legible(site):
    long = "Vergunningsaanvraag" * 5
    site.engine.deploy(chain(long, *"bcdefghijklmnop"), label=long)
    site.engine.deploy(chain("a"), label="B")
    site.engine.tasks.assign(
        site.engine.start("p", {long: long}, key=long).tasks[0].id, long, by=long
    )
    accounts_of(site.host).users.add(long, "worker")
    site.log_in()
    beyond = """[document.documentElement, ...document.querySelectorAll(".table-responsive, .user")]
        .filter(each => each.scrollWidth > each.clientWidth + 1).length"""
    letters = """Math.min(...[...document.querySelectorAll(".canvas text")]
        .map(each => each.getScreenCTM().a * parseFloat(getComputedStyle(each).fontSize)))"""
    lists = "/cases", "/tasks"
    for width in (1280, 360):
        site.page.set_viewport_size({"width": width, "height": 700})
        for path in ("/", "/users", "/audit", "/cases/1", "/process/p/versions?other=B", *lists):
            site.page.goto(site.url + path)
            assert site.page.evaluate(beyond) == 0, (width, path)
            assert site.page.evaluate(letters) > 8.9, (width, path)


def test_a_double_click_acts_once_and_times_are_local(site):
    site.engine.deploy(gateway())
    site.log_in()
    site.page.goto(f"{site.url}/process/p/start")
    site.page.get_by_role("button", name="Start the case").evaluate(
        "button => { button.click(); setTimeout(() => button.click()); }"
    )
    site.see("1 Jan 2030, 01:00")
    assert len(site.engine.cases.search()) == 1


def test_every_page_has_named_controls_and_fits_a_phone(site):
    parts = populate(site.engine, accounts_of(site.host))
    site.log_in()
    site.page.set_viewport_size({"width": 360, "height": 700})
    for path in page_paths(site.app, parts):
        site.page.goto(site.url + path)
        nameless = site.page.evaluate(
            """[...document.querySelectorAll("main :is(input, select, textarea, button, a)")]
                .filter(e => e.type !== "hidden" && !e.hidden && !e.labels?.length && !e.ariaLabel)
                .filter(e => !(e.matches("a, button") && e.textContent.trim()))
                .map(e => e.outerHTML)"""
        )
        assert nameless == [], path
        assert site.page.evaluate("document.documentElement.scrollWidth") == 360, path
        assert site.page.locator(MARKUP[1:9]).count() == 0, path
    site.page.get_by_role("button", name="Menu").click()
    site.follow("Tasks")
    site.see(MARKUP)
    assert site.faults == []
