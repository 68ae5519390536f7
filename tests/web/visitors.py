"""Reads and fills in pages, as a browser without a script does."""

import re

from lxml import html as dom

from tests.web.clients import PASSWORD, PREFIX, Browser, accounts_of


def page_paths(app, parts):
    rules = [rule.rule for rule in app.url_map.iter_rules() if "GET" in rule.methods]
    return [
        re.sub(r"<(?:\w+:)?(\w+)>", lambda part: str(parts[part[1]]), rule)
        for rule in rules
        if not re.search(r"^/(api|health|login|setup)|/static/|/proposals/|\.css$", rule)
    ]


class Page:
    def __init__(self, visitor, response):
        self.visitor, self.status, self.source = visitor, response.status_code, response.text
        self.root = dom.fromstring(self.source)
        self.text = " ".join(self.root.find(".//main").text_content().split())

    def form(self, button, place=0):
        found = self.root.xpath("//main//button[normalize-space()=$name]", name=button)[place]
        return found, next(found.iterancestors("form"))

    def submit(self, button, changed=None, place=0, **typed):
        """Sends the button's form with the values that it shows, but for those typed."""
        pressed, form = self.form(button, place)
        fields = {pressed.get("name"): pressed.get("value", "")} if pressed.get("name") else {}
        for name, value in form.form_values():
            fields.setdefault(name, []).append(value)
        data = fields | typed | (changed or {})
        client = self.visitor.client
        return Page(self.visitor, client.post(form.action, data=data, follow_redirects=True))

    def after_the_work(self, engine):
        """The page that one showing a job's progress gives way to."""
        [address] = self.root.xpath("//*[@id='job']/@data-refresh")
        engine.run_due()
        return Page(self.visitor, self.visitor.get(address.removeprefix(PREFIX)))

    def typed(self, button):
        return dict(self.form(button)[1].form_values())

    def marked(self, ink, picture=0):
        svg = self.root.xpath("//svg[@class='diagram']")[picture]
        return set(svg.xpath(".//g[@stroke=$ink]/@data-element", ink=ink))


class Visitor(Browser):
    def __init__(self, host, role="administrator"):
        super().__init__(host)
        accounts_of(host).users.add(role, role, PASSWORD)
        self.log_in(role)

    def open(self, path):
        page = Page(self, self.get(path))
        assert page.status == 200, (path, page.text)
        return page
