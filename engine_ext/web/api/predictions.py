"""Routes for models, their training, and the adaptations that their alarms set off."""

import io
import zipfile
from datetime import timedelta

from msgspec import Struct

from engine_ext.adaptation.plan import Plan
from engine_ext.adaptation.service import Adaptations
from engine_ext.prediction.live.registry import StoredModel
from engine_ext.prediction.live.service import Models
from engine_ext.prediction.training.settings import TrainingOptions
from engine_ext.web.api.cases import CASE
from engine_ext.web.api.processes import PROCESS
from engine_ext.web.api.routes import Route
from engine_ext.web.uploads import Files

MODEL = f"{PROCESS}/models/<int:number>"
ACTIVE = f"{PROCESS}/models/active"
TRAINING = "/trainings/<int:training_id>"
NO_MODEL = "The process has no active model."


class Retraining(Struct):
    every: timedelta | None


def add(
    models: Models,
    process: str,
    files: Files,
    ppi: str | None = None,
    activate: bool | None = None,
    by: str | None = None,
) -> StoredModel:
    """Takes the files of a model's folder. A process's first model becomes active."""
    return models.add(process, dict(files), ppi=ppi, activate=activate, by=by)


def archive(models: Models, process: str, number: int) -> bytes:
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as folder:
        for name, content in models.files(process, number).items():
            folder.writestr(name, content)
    return packed.getvalue()


def retraining(models: Models, process: str) -> Retraining:
    return Retraining(models.retraining(process))


# fmt: off
MODELS = [
    Route(f"GET {PROCESS}/models", "viewer", "list_models", "List the models", Models.list,
          cursor="number"),
    Route(f"POST {PROCESS}/models", "owner", "add_trained_model", "Add a trained model", add,
          "files ppi activate", status=201),
    Route(f"GET {MODEL}", "viewer", "get_model_with_its_card", "Get a model with its card",
          Models.get),
    Route(f"GET {MODEL}/files", "owner", "download_model", "Download a model", archive,
          sends="{process}-model-{number}.zip"),
    Route(f"POST {MODEL}/activate", "owner", "activate_model", "Activate a model", Models.activate),
    Route(f"GET {ACTIVE}", "viewer", "get_active_model", "Get the active model", Models.active,
          missing=NO_MODEL),
    Route(f"DELETE {ACTIVE}", "owner", "stop_scoring", "Stop scoring", Models.deactivate),
    Route(f"POST {ACTIVE}/roll-back", "owner", "return_to_earlier_model",
          "Return to the earlier model", Models.roll_back),
    Route(f"GET {PROCESS}/models/quality", "viewer", "get_model_live_quality",
          "Get a model's live quality", Models.quality, "number", missing=NO_MODEL),
    Route(f"GET {PROCESS}/at-risk", "viewer", "list_cases_at_risk", "List the cases at risk",
          Models.at_risk, "least reasons"),
    Route(f"GET {PROCESS}/at-risk/counts", "viewer", "count_cases_at_risk",
          "Count the open cases at risk, missed and unscored", Models.risk_counts, "least"),
    Route(f"GET {CASE}/risk", "viewer", "get_case_risk", "Get a case's risk now, with reasons",
          Models.risk, missing="The case has ended, or no active model can score it."),
    Route(f"GET {CASE}/risks", "viewer", "list_case_risk_over_time", "List a case's risk over time",
          Models.risks),
    Route(f"POST {PROCESS}/trainings", "owner", "train_model", "Train a model", Models.train,
          "ppi violation activate", TrainingOptions, status=202),
    Route(f"GET {PROCESS}/trainings", "viewer", "list_trainings", "List the trainings",
          Models.trainings),
    Route(f"GET {TRAINING}", "viewer", "get_training_progress", "Get a training's progress",
          Models.training),
    Route(f"POST {TRAINING}/cancel", "owner", "cancel_training", "Cancel a training",
          Models.cancel_training),
    Route(f"GET {PROCESS}/retraining", "viewer", "get_retraining_period",
          "Get the retraining period", retraining),
    Route(f"PUT {PROCESS}/retraining", "owner", "schedule_retraining", "Schedule retraining",
          Models.schedule_retraining, "every"),
]
ADAPTATION = [
    Route(f"GET {PROCESS}/adaptation", "viewer", "get_adaptation_plan", "Get the adaptation plan",
          Adaptations.get, missing="The process has no adaptation plan."),
    Route(f"PUT {PROCESS}/adaptation", "owner", "set_adaptation_plan", "Set the adaptation plan",
          Adaptations.configure, settings=Plan),
    Route(f"DELETE {PROCESS}/adaptation", "owner", "remove_adaptation_plan",
          "Remove the adaptation plan", Adaptations.remove),
    Route(f"GET {PROCESS}/adaptation/offer", "viewer", "get_adaptation_offer",
          "Get the diagram's plan that awaits a choice", Adaptations.offer,
          missing="The active version offers no other adaptation plan."),
    Route(f"POST {PROCESS}/adaptation/offer", "owner", "answer_adaptation_offer",
          "Take the diagram's plan, or keep the owner's", Adaptations.answer_offer, "accept"),
    Route(f"GET {PROCESS}/adaptation/counts", "viewer", "count_alarms_by_status",
          "Count alarms by status", Adaptations.counts),
    Route(f"GET {PROCESS}/adaptation/savings", "viewer", "get_measured_savings",
          "Get the measured savings", Adaptations.savings, "since"),
    Route("GET /alarms", "viewer", "list_alarms", "List alarms", Adaptations.alarms,
          "process status"),
    Route(f"GET {CASE}/alarm", "viewer", "get_case_alarm", "Get a case's alarm", Adaptations.alarm,
          missing="The case has no alarm."),
    Route(f"POST {CASE}/alarm/approve", "owner", "approve_adaptation", "Approve an adaptation",
          Adaptations.approve),
    Route(f"POST {CASE}/alarm/decline", "owner", "decline_adaptation", "Decline an adaptation",
          Adaptations.decline),
]
# fmt: on
