"""Routes for reports, what-ifs and proposals. Their answers name people, so they are for owners."""

from collections.abc import Sequence

from engine_ext.analysis import CaseFilter, OfficeChange
from engine_ext.analysis.live.questions import Question
from engine_ext.analysis.live.service import Analyses
from engine_ext.analysis.live.store import Analysis
from engine_ext.routing.live.report import Report
from engine_ext.web.api.processes import PROCESS
from engine_ext.web.api.routes import Route

ANALYSES = f"{PROCESS}/analyses"
ONE = f"{ANALYSES}/<int:analysis_id>"
PROPOSAL = f"{ONE}/proposals/<int:rank>"


def report(
    analyses: Analyses,
    process: str,
    version: str | None = None,
    only: CaseFilter | None = None,
    ppi: str | None = None,
    timezone: str | None = None,
    by: str | None = None,
) -> Analysis:
    """Where the time goes, with a map and proposals. Get the analysis until it has ended."""
    return analyses.request(process, Question("report", version, only, ppi, timezone), by=by)


def what_if(
    analyses: Analyses,
    process: str,
    change: OfficeChange,
    cases: int | None = None,
    version: str | None = None,
    only: CaseFilter | None = None,
    timezone: str | None = None,
    by: str | None = None,
) -> Analysis:
    """How long cases would take after the change. Get the analysis until it has ended."""
    question = Question("whatif", version, only, None, timezone, change, cases)
    return analyses.request(process, question, by=by)


def suggest(
    analyses: Analyses,
    process: str,
    version: str | None = None,
    only: CaseFilter | None = None,
    timezone: str | None = None,
    by: str | None = None,
) -> Analysis:
    """The changes that would shorten cases most. Get the analysis until it has ended."""
    return analyses.request(process, Question("suggest", version, only, None, timezone), by=by)


def start_experiment(
    analyses: Analyses,
    process: str,
    analysis_id: int,
    rank: int,
    confirmed: Sequence[str] = (),
    label: str | None = None,
    ppi: str | None = None,
    guardrails: Sequence[str] = (),
    cap: float = 1.0,
    by: str | None = None,
) -> Report:
    """Deploys the proposal and tests it against the active version, or does neither.

    `confirmed` must repeat each of its questions. Without a `ppi`, the test is on duration.
    """
    return analyses.start_experiment(
        process, analysis_id, rank, confirmed=confirmed, label=label, ppi=ppi, by=by,
        guardrails=guardrails, cap=cap,
    )  # fmt: skip


# fmt: off
ANALYSIS = [
    Route(f"POST {ANALYSES}/report", "owner", "request_report", "Ask where the time goes", report,
          "version only ppi timezone", status=202),
    Route(f"POST {ANALYSES}/whatif", "owner", "request_what_if", "Ask what a change would do",
          what_if, "change cases version only timezone", status=202),
    Route(f"POST {ANALYSES}/suggest", "owner", "request_proposals", "Ask what to try", suggest,
          "version only timezone", status=202),
    Route(f"GET {ANALYSES}", "owner", "list_analyses", "List the analyses", Analyses.list),
    Route(f"GET {ONE}", "owner", "get_analysis", "Get an analysis's progress and answer",
          Analyses.get),
    Route(f"POST {ONE}/cancel", "owner", "cancel_analysis", "Cancel an analysis", Analyses.cancel),
    Route(f"GET {ONE}/html", "owner", "download_report", "Download a report", Analyses.html,
          sends="{process}-report-{analysis_id}.html"),
    Route(f"POST {PROPOSAL}/deploy", "owner", "deploy_proposal", "Deploy a proposal",
          Analyses.deploy, "confirmed label", status=201),
    Route(f"POST {PROPOSAL}/experiment", "owner", "start_experiment_on_proposal",
          "Deploy a proposal and test it", start_experiment, "confirmed label ppi guardrails cap",
          status=201),
]
# fmt: on
