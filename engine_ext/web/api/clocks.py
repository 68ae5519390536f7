"""Routes for calendars, deadlines, repairs and metrics."""

from engine_ext.core.deadlines import DeadlineRule
from engine_ext.history.metrics import Metrics
from engine_ext.runtime.calendars import Calendars
from engine_ext.runtime.deadlines import Deadlines
from engine_ext.runtime.repair import Repairs
from engine_ext.web.api.cases import CASE
from engine_ext.web.api.processes import PROCESS
from engine_ext.web.api.routes import Route

CALENDAR = f"{PROCESS}/calendar"
RULE = f"{PROCESS}/deadlines/<name>"

# fmt: off
DEADLINES = [
    Route(f"GET {CALENDAR}", "viewer", "get_calendar", "Get the calendar", Calendars.get),
    Route(f"PUT {CALENDAR}", "owner", "set_calendar", "Set the calendar", Calendars.set,
          "zone hours holidays closed"),
    Route(f"DELETE {CALENDAR}", "owner", "reset_calendar", "Go back to the diagram's calendar",
          Calendars.reset),
    Route(f"GET {PROCESS}/deadlines", "viewer", "list_deadline_rules", "List the deadlines",
          Deadlines.list),
    Route(f"PUT {RULE}", "owner", "define_deadline", "Define a deadline", Deadlines.define,
          settings=DeadlineRule),
    Route(f"DELETE {RULE}", "owner", "remove_deadline", "Remove a deadline", Deadlines.remove),
    Route(f"GET {CASE}/deadlines", "viewer", "list_case_deadlines", "List a case's deadlines",
          Deadlines.of),
    Route(f"POST {CASE}/deadlines/<name>/extend", "owner", "extend_deadline",
          "Extend a case's deadline", Deadlines.extend, "left reason"),
    Route(f"POST {CASE}/deadlines/<name>/move", "owner", "move_deadline",
          "Move a case's deadline", Deadlines.move, "to reason"),
]
REPAIRS = [
    Route(f"POST {CASE}/send-to", "owner", "send_case_to_step", "Send a case to another step",
          Repairs.send_to, "step reason dry_run withdrawing"),
    Route(f"POST {CASE}/timers/<int:timer>/reschedule", "owner", "reschedule_timer",
          "Reschedule a timer", Repairs.reschedule, "due reason dry_run"),
]
MONITORING = [
    Route("GET /metrics", "viewer", "get_metrics", "Get metrics for Prometheus", Metrics.text,
          sends="metrics.txt"),
]
# fmt: on
