"""An organisation's own Flask application, with its login and a handler, as gunicorn loads it."""

from pathlib import Path

from flask import Flask, redirect, request, session
from werkzeug.middleware.proxy_fix import ProxyFix

from engine_ext import Engine
from engine_ext.web import EngineExt, User

STAFF = {
    user.name: user
    for user in (
        User("kim", "worker", groups=["north"]),
        User("lee", "worker", groups=["north"]),
        User("sam", "worker", groups=["south"]),
        User("ada", "owner"),
    )
}


def create(database, outbox):
    app, engine = Flask("intranet"), Engine(database)
    app.secret_key = "the same on every node"

    @app.get("/bpm/sign-in/<name>")
    def sign_in(name):
        session["name"] = name
        return redirect(request.args["next"])

    @engine.adaptations.handler("notify")
    def notify(alarm, case):
        with Path(outbox).open("a") as letters:
            print(case.key, file=letters)

    def identify():
        return STAFF.get(session.get("name"))

    EngineExt(app, engine=engine, url_prefix="/bpm/office", identify=identify, login_url="/bpm/in")
    return ProxyFix(app, x_host=1)
