"""The admin pages."""

from flask import Blueprint, Flask, redirect, url_for
from flask_bootstrap import Bootstrap5
from werkzeug import Response

from engine_ext.web.access import requires
from engine_ext.web.pages import account

pages = Blueprint("pages", __name__, template_folder="templates", static_folder="static")


@pages.get("/")
@requires("viewer")
def home() -> Response:
    return redirect(url_for("account.tokens"))


def register(app: Flask) -> None:
    app.config["BOOTSTRAP_SERVE_LOCAL"] = True
    Bootstrap5(app)
    for blueprint in (pages, account.blueprint):
        app.register_blueprint(blueprint)
