"""Routes for imports and moves that run as jobs."""

from engine_ext.history.import_jobs import ImportJobs
from engine_ext.runtime.move_jobs import MoveJobs
from engine_ext.web.api.processes import PROCESS
from engine_ext.web.api.routes import Route
from engine_ext.work.bulk import BulkJobs

JOB = f"{PROCESS}/jobs/<int:job_id>"

# fmt: off
JOBS = [
    Route(f"POST {PROCESS}/import-jobs", "owner", "request_import", "Import a log as a job",
          ImportJobs.request, "log options version end_activities key_prefix correct fresh dry_run",
          status=202),
    Route(f"POST {PROCESS}/migration-jobs", "owner", "request_migration",
          "Migrate running cases as a job", MoveJobs.request, "to cases source mapping dry_run",
          status=202),
    Route(f"GET {PROCESS}/jobs", "owner", "list_jobs", "List the jobs", BulkJobs.list),
    Route(f"GET {JOB}", "owner", "get_job", "Get a job's progress and result", BulkJobs.get),
    Route(f"POST {JOB}/confirm", "owner", "confirm_job", "Carry out a dry run", BulkJobs.confirm,
          status=202),
    Route(f"POST {JOB}/cancel", "owner", "cancel_job", "Cancel a job", BulkJobs.cancel),
]
# fmt: on
