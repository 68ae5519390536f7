"""The admin pages. Each module serves one group of them, by calling the engine's own methods."""

from importlib import import_module

from flask import Blueprint, Flask
from flask_bootstrap import Bootstrap5

from engine_ext.diagrams.charts import COLOURS
from engine_ext.web import unsaved
from engine_ext.web.pages import forms, import_form, layout, wording

_GROUPS = (
    "overview", "versions", "ppis", "experiments", "cases", "tasks", "predictions", "adaptation",
    "starting", "mining", "logs", "operations", "account", "deadlines", "repair",
    "analysis_proposals", "jobs", "moving",
)  # fmt: skip


def register(app: Flask) -> None:
    app.config["BOOTSTRAP_SERVE_LOCAL"] = True
    Bootstrap5(app)
    files = Blueprint("pages", __name__, template_folder="templates", static_folder="static")
    app.register_blueprint(files)
    modules = [import_module(f"{__name__}.{group}") for group in _GROUPS]
    for blueprint in dict.fromkeys(module.pages for module in modules):  # some share one
        app.register_blueprint(blueprint)
    jinja = app.jinja_env
    jinja.trim_blocks = jinja.lstrip_blocks = True
    jinja.filters.update(wording.FILTERS)
    jinja.globals.update(
        Form=forms.Form,
        unsaved_form=unsaved.of_request,
        import_settings=import_form.described,
        menu=layout.menu,
        process_names=layout.process_names,
        page_path=layout.page_path,
        in_place=layout.in_place,
        with_query=layout.with_query,
        PAGE=layout.PAGE,
        COLOURS=COLOURS,
    )
