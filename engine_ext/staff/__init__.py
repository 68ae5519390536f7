"""Teams, hours, work and waiting learned from events, and the replay of their queues."""

from engine_ext.staff.arrivals import Arrivals, RandomDraw
from engine_ext.staff.model import StaffModel
from engine_ext.staff.office import ReplayCase, ReplayTask, Seat
from engine_ext.staff.replay import QueueReplay, ReplayRun
from engine_ext.staff.summary import Fit, TeamSummary, check_fit, model_notes, summarise_teams
from engine_ext.staff.timetables import Timetable, Weeks

__all__ = [
    "Arrivals",
    "Fit",
    "QueueReplay",
    "RandomDraw",
    "ReplayCase",
    "ReplayRun",
    "ReplayTask",
    "Seat",
    "StaffModel",
    "TeamSummary",
    "Timetable",
    "Weeks",
    "check_fit",
    "model_notes",
    "summarise_teams",
]
