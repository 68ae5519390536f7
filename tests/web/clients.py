"""A host application with the extension mounted, and callers of it."""

import io
import re

from flask import Flask

from engine_ext.web import EngineExt

PREFIX = "/processes"
PASSWORD = "correct horse battery"


def mount(engine, host=None, **options):
    """The host, with the extension as `host.extensions["engine_ext"]`."""
    host = host or Flask("host")
    EngineExt(host, engine=engine, **{"url_prefix": PREFIX, "worker": False, **options})
    return host


def accounts_of(host):
    return host.extensions["engine_ext"].accounts


def upload(file):
    name, content = file
    return io.BytesIO(content), name


class Api:
    """Calls with the token of a user who is named after their role, unless named otherwise."""

    def __init__(self, host, role="administrator", name=None, **rights):
        accounts = accounts_of(host)
        accounts.users.add(name or role, role, **rights)
        self.token = accounts.tokens.create(name or role, "tests").secret
        self.client = host.test_client()

    def send(self, address, json=None, **options):
        method, path = address.split(" ", 1)
        headers = {"Authorization": f"Bearer {self.token}"} | options.pop("headers", {})
        if json is not None:
            options["json"] = json
        path = path if path.startswith(f"{PREFIX}/api/") else f"{PREFIX}/api{path}"
        return self.client.open(path, method=method, headers=headers, buffered=True, **options)

    def __call__(self, address, json=None, *, status=200, **options):
        response = self.send(address, json, **options)
        assert response.status_code == status, response.text
        return response.json if response.is_json else response.text

    def refusal(self, address, json=None, *, status=422, **options):
        error = self(address, json, status=status, **options)
        assert error.keys() == {"status", "title", "message", "problems"}
        return error["message"]

    def deploy(self, *files, **fields):
        form = {"files": [upload(file) for file in files], **fields}
        return self("POST /deployments", data=form, status=201)

    def start(self, process="p", **body):
        return self(f"POST /processes/{process}/cases", body, status=201)


class Browser:
    def __init__(self, host):
        self.client = host.test_client()

    def get(self, path, **options):
        return self.client.get(PREFIX + path, buffered=True, **options)

    def csrf(self):
        return re.search(r'data-csrf="(.*?)"', self.get("/api/docs").text)[1]

    def post(self, path, **fields):
        return self.client.post(PREFIX + path, data={"csrf_token": self.csrf(), **fields})

    def log_in(self, name, password=PASSWORD):
        return self.post("/login", name=name, password=password)

    def name(self):
        return self.get("/api/me").json.get("name")
