"""Routes for the mined model."""

from engine_ext.mining.live.service import Mining
from engine_ext.mining.model import Thresholds
from engine_ext.web.api.processes import PROCESS
from engine_ext.web.api.routes import Route

MINED = f"{PROCESS}/mining"


# fmt: off
MINING = [
    Route(f"GET {MINED}/model", "viewer", "get_mined_model", "Get the mined model", Mining.model,
          "version"),
    Route(f"GET {MINED}/changes", "viewer", "list_mined_model_changes",
          "List the mined model's changes", Mining.changes, "version since"),
    Route(f"GET {MINED}/map", "viewer", "draw_process_map", "Draw the process map", Mining.map,
          "version view detail retired", sends="{process}-map.svg"),
    Route(f"GET {MINED}/bpmn", "viewer", "download_mined_bpmn", "Download the mined BPMN",
          Mining.bpmn, "version", sends="{process}-mined.bpmn"),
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
