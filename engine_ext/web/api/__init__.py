"""The REST API. It only translates: each route calls the method that Python users call."""

from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from flask import Blueprint, Flask, Response, render_template, request, send_from_directory

from engine_ext.web.access import public
from engine_ext.web.api import (
    analysis,
    bulk,
    cases,
    clocks,
    experiments,
    mining,
    openapi,
    people,
    predictions,
    processes,
)
from engine_ext.web.api.views import services_of, view_of
from engine_ext.web.context import API_PREFIX

SECTIONS = {
    "Processes": processes.PROCESSES,
    "Cases": cases.CASES,
    "Messages": cases.MESSAGES,
    "Tasks": cases.TASKS,
    "Incidents": cases.INCIDENTS,
    "Deadlines": clocks.DEADLINES,
    "Repair": clocks.REPAIRS,
    "Event logs": processes.LOGS,
    "Jobs": bulk.JOBS,
    "PPIs": experiments.PPIS,
    "Experiments": experiments.EXPERIMENTS,
    "Models": predictions.MODELS,
    "Adaptation": predictions.ADAPTATION,
    "Mining": mining.MINING,
    "Analysis": analysis.ANALYSIS,
    "People": people.PEOPLE,
    "Monitoring": clocks.MONITORING,
}
ROUTES = [route for routes in SECTIONS.values() for route in routes]


_description = cache(lambda: openapi.describe(SECTIONS))


def register(app: Flask) -> None:
    api = Blueprint(
        "api", __name__, url_prefix=API_PREFIX, template_folder="templates", static_folder="static"
    )
    services = services_of(app.extensions["engine_ext"])
    for route in ROUTES:
        view = view_of(route, services[route.service])
        api.add_url_rule(route.rule, route.name, view, methods=[route.method])
    api.add_url_rule("/openapi.json", view_func=description)
    api.add_url_rule("/docs", view_func=docs)
    api.add_url_rule(
        "/docs/<any('swagger_bundle.js', 'swagger_style.css'):file>", view_func=swagger
    )
    app.register_blueprint(api)


# These three are public: they are the same in every installation, and hold none of its data.


@public
def description() -> dict[str, Any]:
    return _description() | {"servers": [{"url": request.script_root + API_PREFIX}]}


@public
def docs() -> str:
    return render_template("api_docs.html")


@public
def swagger(file: str) -> Response:
    package = find_spec("offapi")  # importing it would read all its 9 MB
    assert package and package.origin, "it is a requirement"
    return send_from_directory(Path(package.origin).parent, file)
