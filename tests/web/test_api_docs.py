import json
import threading
from pathlib import Path

from werkzeug.serving import make_server

from engine_ext.web.api import ROUTES
from tests.web.clients import PASSWORD, PREFIX, accounts_of


def test_a_call_can_be_tried_under_the_security_policy(host, scratch_engine, chromium):
    from playwright.sync_api import expect, sync_playwright

    accounts_of(host).users.add("kim", "administrator", PASSWORD)
    server = make_server("127.0.0.1", 0, host, threaded=True)
    threading.Thread(target=server.serve_forever).start()
    root, errors, urls = f"http://127.0.0.1:{server.port}{PREFIX}", [], []
    try:
        with sync_playwright() as playwright:
            page = playwright.chromium.launch(executable_path=chromium).new_page()
            page.on("console", lambda line: line.type == "error" and errors.append(line.text))
            page.on("pageerror", errors.append)
            page.on("request", lambda request: urls.append(request.url))
            page.goto(f"{root}/login?next={PREFIX}/api/docs")
            page.fill("[name=name]", "kim")
            page.fill("[name=password]", PASSWORD)
            page.keyboard.press("Enter")
            page.get_by_text("People", exact=True).click()
            page.get_by_placeholder("Filter by tag").fill("People")  # only rows in view are drawn
            page.get_by_text("Add a user", exact=True).click()
            page.get_by_role("button", name="Try it out").click()
            page.fill("textarea", '{"name": "lee", "role": "viewer"}')
            page.get_by_role("button", name="Execute").click()
            expect(page.locator(".live-responses-table")).to_contain_text("201", timeout=30_000)
    finally:
        server.shutdown()
        server.server_close()
    assert accounts_of(host).users.get("lee").role == "viewer"
    assert errors == []
    assert [url for url in urls if not url.startswith((root, "data:"))] == []


def test_published_operations_keep_their_ids():
    published = json.loads((Path(__file__).parent / "published_operations.json").read_text())
    operations = {route.name: f"{route.method} {route.path}" for route in ROUTES}
    assert len(operations) == len(ROUTES)
    assert published.items() <= operations.items()
