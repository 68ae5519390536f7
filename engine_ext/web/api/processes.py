"""Routes for processes, versions and event logs."""

from collections.abc import Iterable
from typing import Literal

from msgspec import Struct

from engine_ext.core.errors import InvalidModel, Problem
from engine_ext.core.events import Status
from engine_ext.core.model import Element, Flow
from engine_ext.diagrams import Overlays, render_svg
from engine_ext.engine import Engine
from engine_ext.history.erasure import Erasure
from engine_ext.history.exports import Exports
from engine_ext.history.imports import Imports
from engine_ext.logs import LogOptions, LogPreview, Upload, log_text, preview_log
from engine_ext.runtime.cases import CaseCount
from engine_ext.runtime.external_cases import ExternalCases
from engine_ext.runtime.migration import CaseMigration
from engine_ext.runtime.posting import Posting
from engine_ext.runtime.processes import Processes
from engine_ext.runtime.versions import Version, Versions
from engine_ext.web.access import require_right_to_remove
from engine_ext.web.api.routes import Route
from engine_ext.web.uploads import Files

PROCESS = "/processes/<process>"
IMPORT = f"{PROCESS}/imports/<int:import_id>"
VERSION = f"{PROCESS}/versions/<path:label>"


class Check(Struct):
    process: str | None
    problems: list[Problem]
    notes: list[Problem] = []  # what would run, but perhaps not as it was meant


class Elements(Struct):
    files: list[str]
    elements: list[Element]
    flows: list[Flow]
    tokens: dict[str, int]  # how many waits are open at each element


class Retention(Struct):
    period: str | None  # in ISO 8601


def deploy(
    versions: Versions,
    files: Files,
    label: str | None = None,
    process: str | None = None,
    base: str | None = None,
    activate: bool = False,
    by: str | None = None,
) -> Version:
    """The first version becomes active. The same files again give the version they made.

    Decision tables and forms without a diagram replace their own in the version `base`, by default
    the active one. The answer's `new_cases` and `outlook` say whether new cases will use it.
    """
    return versions.deploy(
        *files, label=label, process=process, base=base, activate=activate, by=by
    )


def check(
    versions: Versions,
    files: Files,
    process: str | None = None,
    base: str | None = None,
    by: str | None = None,
) -> Check:
    """Lists what would keep the files from being deployed, and stores nothing."""
    try:
        definition = versions.check(*files, process=process, base=base, by=by)
    except InvalidModel as error:
        return Check(None, error.problems)
    return Check(definition.process, [], definition.notes)


def counts(engine: Engine, process: str) -> list[CaseCount]:
    return engine.cases.counts(engine.processes.get(process).id)


def model(engine: Engine, process: str, label: str) -> Elements:
    definition = engine.versions.definition(process, label)
    tokens = engine.cases.token_counts(process, label)
    return Elements(
        list(definition.files), list(definition.elements.values()), definition.flows, tokens
    )


def picture(engine: Engine, process: str, label: str) -> str:
    """The diagram, with the number of cases that wait at each element."""
    diagram = engine.versions.diagram(process, label)
    return render_svg(diagram, Overlays(tokens=engine.cases.token_counts(process, label)))


def retention(erasure: Erasure, process: str) -> Retention:
    period = erasure.retention_period(process)
    return Retention(None if period is None else str(period))


def remove_process(erasure: Erasure, process: str, by: str | None = None) -> None:
    """With its cases, versions and all that was learned. It is refused while a case runs.

    Unless all its cases were imported, this takes an administrator.
    """
    require_right_to_remove(process)
    erasure.remove_process(process, by=by)


def preview(engine: Engine, log: Upload, options: LogOptions | None = None) -> LogPreview:
    """The file's columns, with examples and the role that each would get."""
    return preview_log(log, options)


def export_log(
    exports: Exports,
    process: str,
    format: Literal["xes", "csv"] = "xes",
    version: str | None = None,
    status: Status | None = None,
    by: str | None = None,
) -> Iterable[str]:
    return log_text(exports.traces(process, version=version, status=status, by=by), format)


# fmt: off
PROCESSES = [
    Route("GET /processes", "viewer", "list_processes", "List the processes", Processes.list),
    Route(f"GET {PROCESS}", "viewer", "get_process", "Get a process", Processes.get),
    Route(f"DELETE {PROCESS}", "owner", "remove_process", "Remove a process", remove_process),
    Route(f"GET {PROCESS}/counts", "viewer", "count_cases_by_version_and_status",
          "Count cases by version and status", counts),
    Route("POST /deployments", "owner", "deploy_bpmn_and_dmn_files", "Deploy BPMN and DMN files",
          deploy, "files label process base activate", status=201),
    Route("POST /deployments/check", "owner", "check_bpmn_and_dmn_files",
          "Check BPMN and DMN files", check, "files process base"),
    Route(f"GET {PROCESS}/versions", "viewer", "list_versions", "List the versions", Versions.list),
    Route(f"GET {VERSION}", "viewer", "get_version", "Get a version", Versions.get),
    Route(f"GET {VERSION}/elements", "viewer", "get_version_elements", "Get a version's elements",
          model),
    Route(f"GET {VERSION}/bpmn", "viewer", "download_version_bpmn", "Download a version's BPMN",
          Versions.diagram, sends="{process}-{label}.bpmn"),
    Route(f"GET {VERSION}/svg", "viewer", "draw_version", "Draw a version", picture,
          sends="{process}-{label}.svg"),
    Route(f"POST {VERSION}/activate", "owner", "activate_version", "Activate a version",
          Versions.activate),
    Route(f"POST {PROCESS}/migrations", "owner", "migrate_running_cases", "Migrate running cases",
          CaseMigration.migrate, "to cases source mapping dry_run"),
    Route(f"GET {PROCESS}/retention", "viewer", "get_retention_period", "Get the retention period",
          retention),
    Route(f"PUT {PROCESS}/retention", "administrator", "set_retention_period",
          "Set the retention period", Erasure.set_retention, "period"),
]
LOGS = [
    Route(f"POST {PROCESS}/events", "worker", "post_batch_of_events", "Post a batch of events",
          Posting.post_many, "events"),
    Route(f"GET {PROCESS}/ending", "viewer", "get_what_ends_posted_case",
          "Get what ends a posted case", ExternalCases.ending),
    Route(f"PUT {PROCESS}/ending", "owner", "set_what_ends_posted_case",
          "Set what ends a posted case", ExternalCases.set_ending, "activities idle_limit"),
    Route("POST /logs/preview", "owner", "preview_log", "Preview a log", preview, "log options"),
    Route(f"POST {PROCESS}/log", "owner", "import_log", "Import a log", Imports.add,
          "log options version end_activities key_prefix correct fresh dry_run"),
    Route(f"GET {PROCESS}/imports", "viewer", "list_imports", "List the imports", Imports.list),
    Route(f"GET {PROCESS}/import-settings", "viewer", "get_import_settings",
          "Get the settings that the next import inherits", Imports.settings),
    Route(f"GET {IMPORT}", "viewer", "get_import", "Get an import", Imports.get),
    Route(f"POST {IMPORT}/undo", "owner", "undo_import", "Undo an import", Imports.undo),
    Route(f"GET {PROCESS}/log", "owner", "export_log", "Export the log", export_log,
          "format version status", sends="{process}.{format}"),
]
# fmt: on
