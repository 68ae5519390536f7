"""Routes for PPIs and experiments."""

from collections.abc import Mapping
from typing import Any

from msgspec import Struct

from engine_ext.ppis.definition import Ppi
from engine_ext.ppis.service import Ppis
from engine_ext.routing.live.dispatch import Dispatcher
from engine_ext.routing.live.service import Experiments
from engine_ext.routing.settings import Setup
from engine_ext.web.api.cases import CASE
from engine_ext.web.api.processes import PROCESS
from engine_ext.web.api.routes import Route

PPI = f"{PROCESS}/ppis/<name>"
EXPERIMENT = f"{PROCESS}/experiment"


class Routed(Struct):
    version: str


def route(
    experiments: Experiments,
    process: str,
    key: str,
    variables: Mapping[str, Any] | None = None,
    by: str | None = None,
) -> Routed:
    """The version for a case that runs elsewhere. The same key always gets the same one."""
    return Routed(experiments.route(process, key, variables, by=by))


# fmt: off
PPIS = [
    Route(f"GET {PROCESS}/ppis", "viewer", "list_ppis", "List the PPIs", Ppis.list),
    Route(f"GET {PPI}", "viewer", "get_ppi", "Get a PPI", Ppis.get),
    Route(f"PUT {PPI}", "owner", "define_ppi", "Define a PPI", Ppis.define, "experiment", Ppi),
    Route(f"POST {PPI}/offer", "owner", "answer_ppi_offer", "Accept or decline a diagram's PPI",
          Ppis.answer_offer, "accept experiment"),
    Route(f"DELETE {PPI}", "owner", "remove_ppi", "Remove a PPI", Ppis.remove),
    Route(f"POST {PPI}/preview", "owner", "try_ppi_on_past_cases", "Try a PPI on past cases",
          Ppis.preview, settings=Ppi),
    Route(f"GET {PPI}/summary", "viewer", "summarise_ppi", "Summarise a PPI", Ppis.summary,
          "period"),
    Route(f"PUT {CASE}/ppis/<name>", "worker", "report_ppi_value", "Report a PPI's value",
          Ppis.report, "value"),
]
EXPERIMENTS = [
    Route(f"GET {PROCESS}/experiments", "viewer", "list_experiments", "List the experiments",
          Experiments.list),
    Route(f"POST {PROCESS}/experiments", "owner", "start_experiment", "Start an experiment",
          Experiments.start, "versions ppi", Setup, status=201),
    Route(f"GET {EXPERIMENT}", "viewer", "get_experiment_report", "Get an experiment's report",
          Experiments.report, "experiment"),
    Route(f"PATCH {EXPERIMENT}", "owner", "adjust_experiment", "Adjust the experiment",
          Experiments.adjust, "cap goal experiment"),
    Route(f"POST {EXPERIMENT}/pause", "owner", "pause_experiment", "Pause the experiment",
          Experiments.pause, "experiment"),
    Route(f"POST {EXPERIMENT}/resume", "owner", "resume_experiment", "Resume the experiment",
          Experiments.resume, "experiment"),
    Route(f"POST {EXPERIMENT}/stop", "owner", "stop_experiment", "Stop the experiment",
          Experiments.stop, "experiment"),
    Route(f"POST {EXPERIMENT}/accept", "owner", "accept_differences",
          "Accept the differences that hold a version back", Experiments.accept,
          "version differences experiment"),
    Route(f"POST {EXPERIMENT}/promote", "owner", "promote_version", "Promote a version",
          Experiments.promote, "version experiment"),
    Route(f"POST {PROCESS}/route", "worker", "route_outside_case", "Route an outside case", route,
          "key variables"),
    Route(f"POST {PROCESS}/finish", "worker", "finish_outside_case", "Finish an outside case",
          Dispatcher.finish, "key variables cancelled"),
    Route(f"GET {CASE}/routing", "viewer", "explain_case_version", "Explain a case's version",
          Experiments.explain, missing="No experiment chose this case's version."),
]
# fmt: on
