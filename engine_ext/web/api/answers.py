"""Routes that take the answers to a form."""

from engine_ext.runtime.cases import Cases
from engine_ext.runtime.tasks import Tasks
from engine_ext.web.api.processes import PROCESS
from engine_ext.web.api.routes import Route

# fmt: off
STARTING = [
    Route(f"POST {PROCESS}/cases", "worker", "start_case", "Start a case", Cases.start,
          "variables key version", status=201),
]
COMPLETING = [
    Route("POST /tasks/<task>/complete", "worker", "complete_task", "Complete a task",
          Tasks.complete, "variables choice"),
    Route("POST /tasks/<task>/error", "worker", "end_task_by_error_path",
          "End a task by an error path", Tasks.throw_error, "code variables"),
]
# fmt: on
