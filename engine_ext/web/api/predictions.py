"""Routes for models, their training, and the adaptations that their alarms set off."""

import io
import zipfile
from datetime import timedelta

from flask import Response
from msgspec import Struct
from werkzeug.datastructures import FileStorage

from engine_ext.adaptation.plan import Plan
from engine_ext.adaptation.service import Adaptations
from engine_ext.prediction.live.registry import StoredModel
from engine_ext.prediction.live.service import Models
from engine_ext.web.api.cases import CASE
from engine_ext.web.api.downloads import ZIP, download
from engine_ext.web.api.processes import PROCESS
from engine_ext.web.api.routes import Route
from engine_ext.web.uploads import contents

MODEL = f"{PROCESS}/models/<int:number>"
ACTIVE = f"{PROCESS}/models/active"
TRAINING = "/trainings/<int:training_id>"
NO_MODEL = "The process has no active model."


class TrainingSettings(Struct):
    members: int
    units: int
    seed: int
    max_updates: int
    checkpoints: list[str]
    ignore: list[str]
    keep: list[str]


class Retraining(Struct):
    every: timedelta | None


def add(
    models: Models,
    process: str,
    files: list[FileStorage],
    ppi: str | None = None,
    activate: bool | None = None,
    by: str | None = None,
) -> StoredModel:
    """Takes the files of a model's folder. A process's first model becomes active."""
    return models.add(process, dict(contents(files)), ppi=ppi, activate=activate, by=by)


def archive(models: Models, process: str, number: int) -> Response:
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as folder:
        for name, content in models.files(process, number).items():
            folder.writestr(name, content)
    return download(f"{process}-model-{number}.zip", ZIP, packed.getvalue())


def retraining(models: Models, process: str) -> Retraining:
    return Retraining(models.retraining(process))


# fmt: off
MODELS = [
    Route(f"GET {PROCESS}/models", "viewer", "List the models", Models.list, cursor="number"),
    Route(f"POST {PROCESS}/models", "owner", "Add a trained model", add, "files ppi activate",
          status=201),
    Route(f"GET {MODEL}", "viewer", "Get a model with its card", Models.get),
    Route(f"GET {MODEL}/files", "owner", "Download a model", archive, sends=(ZIP,)),
    Route(f"POST {MODEL}/activate", "owner", "Activate a model", Models.activate),
    Route(f"GET {ACTIVE}", "viewer", "Get the active model", Models.active, missing=NO_MODEL),
    Route(f"DELETE {ACTIVE}", "owner", "Stop scoring", Models.deactivate),
    Route(f"POST {ACTIVE}/roll-back", "owner", "Return to the earlier model", Models.roll_back),
    Route(f"GET {PROCESS}/models/quality", "viewer", "Get a model's live quality", Models.quality,
          "number", missing=NO_MODEL),
    Route(f"GET {PROCESS}/at-risk", "viewer", "List the cases at risk", Models.at_risk, "least"),
    Route(f"GET {CASE}/risks", "viewer", "List a case's risk over time", Models.risks),
    Route(f"POST {PROCESS}/trainings", "owner", "Train a model", Models.train,
          "ppi violation activate", TrainingSettings, status=202),
    Route(f"GET {PROCESS}/trainings", "viewer", "List the trainings", Models.trainings),
    Route(f"GET {TRAINING}", "viewer", "Get a training's progress", Models.training),
    Route(f"POST {TRAINING}/cancel", "owner", "Cancel a training", Models.cancel_training),
    Route(f"GET {PROCESS}/retraining", "viewer", "Get the retraining period", retraining),
    Route(f"PUT {PROCESS}/retraining", "owner", "Schedule retraining", Models.schedule_retraining,
          "every"),
]
ADAPTATION = [
    Route(f"GET {PROCESS}/adaptation", "viewer", "Get the adaptation plan", Adaptations.get,
          missing="The process has no adaptation plan."),
    Route(f"PUT {PROCESS}/adaptation", "owner", "Set the adaptation plan", Adaptations.configure,
          settings=Plan),
    Route(f"DELETE {PROCESS}/adaptation", "owner", "Remove the adaptation plan",
          Adaptations.remove),
    Route(f"GET {PROCESS}/adaptation/counts", "viewer", "Count alarms by status",
          Adaptations.counts),
    Route(f"GET {PROCESS}/adaptation/savings", "viewer", "Get the measured savings",
          Adaptations.savings, "since"),
    Route("GET /alarms", "viewer", "List alarms", Adaptations.alarms, "process status"),
    Route(f"GET {CASE}/alarm", "viewer", "Get a case's alarm", Adaptations.alarm,
          missing="The case has no alarm."),
    Route(f"POST {CASE}/alarm/approve", "owner", "Approve an adaptation", Adaptations.approve),
    Route(f"POST {CASE}/alarm/decline", "owner", "Decline an adaptation", Adaptations.decline),
]
# fmt: on
