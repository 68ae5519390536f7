"""Routes for the mined model."""

from flask import Response

from engine_ext.mining.live.service import Mining
from engine_ext.mining.model import Thresholds
from engine_ext.mining.process_map import View
from engine_ext.web.api.downloads import SVG, XML, download
from engine_ext.web.api.processes import PROCESS
from engine_ext.web.api.routes import Route

MINED = f"{PROCESS}/mining"


def process_map(
    mining: Mining,
    process: str,
    version: str | None = None,
    view: View = "frequency",
    detail: float = 0.5,
) -> Response:
    """`detail` runs from the main paths at 0, by the model at 0.5, to everything at 1."""
    svg = mining.map(process, version, view=view, detail=detail)
    return download(f"{process}-map.svg", SVG, svg)


def bpmn(mining: Mining, process: str, version: str | None = None) -> Response:
    return download(f"{process}-mined.bpmn", XML, mining.bpmn(process, version))


# fmt: off
MINING = [
    Route(f"GET {MINED}/model", "viewer", "get_mined_model", "Get the mined model", Mining.model,
          "version"),
    Route(f"GET {MINED}/changes", "viewer", "list_mined_model_changes",
          "List the mined model's changes", Mining.changes, "version since"),
    Route(f"GET {MINED}/map", "viewer", "draw_process_map", "Draw the process map", process_map,
          "version view detail", sends=(SVG,)),
    Route(f"GET {MINED}/bpmn", "viewer", "download_mined_bpmn", "Download the mined BPMN", bpmn,
          "version", sends=(XML,)),
    Route(f"POST {MINED}/deploy", "owner", "deploy_mined_bpmn", "Deploy the mined BPMN",
          Mining.deploy, "version label", status=201),
    Route(f"GET {MINED}/conformance", "viewer", "get_fitness_and_precision",
          "Get fitness and precision", Mining.conformance, "version"),
    Route(f"GET {MINED}/differences", "viewer", "list_differences_from_diagram",
          "List differences from a diagram", Mining.differences, "version diagram"),
    Route(f"GET {MINED}/thresholds", "viewer", "get_mining_thresholds", "Get the mining thresholds",
          Mining.thresholds),
    Route(f"PATCH {MINED}/thresholds", "owner", "change_mining_thresholds",
          "Change the mining thresholds", Mining.configure, settings=Thresholds),
]
# fmt: on
