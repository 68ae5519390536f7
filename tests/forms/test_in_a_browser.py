"""What the page's script adds to a form."""

from playwright.sync_api import expect

from tests.forms.support import camunda, component, options
from tests.web.test_browser import browser, site

__all__ = ["browser", "site"]

FILES = camunda(
    component("select", "verdict", values=options("grant", "refuse")),
    component(
        "textarea",
        "reason",
        validate={"required": True},
        conditional={"hide": '=verdict != "refuse"'},
    ),
    component(
        "dynamiclist",
        path="plans",
        components=[component("textfield", "title"), component("filepicker", "scan")],
    ),
    component("textfield", "code", validate={"pattern": "^C-"}),
    component("text", text="{{count(plans)}} plans for {{code}}"),
)


def test_conditions_rows_and_files_follow_the_answers(site):
    page, engine = site.page, site.engine
    engine.deploy(*FILES.items())
    site.log_in()
    page.goto(f"{site.url}/tasks/{engine.start('p').tasks[0].id}")
    expect(page.get_by_label("Reason")).to_be_hidden()
    page.get_by_label("Verdict").select_option("refuse")
    site.fill("Reason", "Too high")

    site.press("Add a row")
    for place, name in enumerate(("first", "second")):
        page.get_by_label("Title").nth(place).fill(name)
        file = {"name": name, "mimeType": "text/plain", "buffer": b"x"}
        page.get_by_label("Scan").nth(place).set_input_files(file)
    site.press("Remove row 1")
    site.fill("Code", "wrong")
    page.keyboard.press("Tab")
    site.see("1 plans for wrong")

    site.press("Complete the task")
    expect(page.get_by_label("Code")).to_have_accessible_description(
        "Code must match the pattern ^C-."
    )
    site.fill("Code", "C-1")
    page.keyboard.press("Enter")
    site.see("is completed")
    assert engine.instance(1).variables == {
        "verdict": "refuse",
        "reason": "Too high",
        "plans": [{"title": "second", "scan": "data:text/plain;name=second;base64,eA=="}],
        "code": "C-1",
    }
    assert [fault for fault in site.faults if "422" not in fault] == []
