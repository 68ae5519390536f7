"""What the miner is told, and what it reports."""

from datetime import datetime
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import asdict, fields

from engine_ext.core.errors import InvalidInput
from engine_ext.core.text import percent

START, END = "[start]", "[end]"
Pair = tuple[str, str]
RetirementRule = Literal["sound", "paper", "never"]
Side = Literal["split", "join"]
GatewayKind = Literal["xor", "and", "mixed"]
Action = Literal["added", "retired", "returned"]
Part = Literal["task", "edge", "gateway", "participant"]  # in the order of changes at one moment


class Thresholds(Struct, frozen=True, forbid_unknown_fields=True):
    """How the model is read off the counts. A change needs no new mining."""

    dependency: float = 0.9  # heuristic 1
    observations: int = 10
    relative_to_best: float = 0.05
    loop1: float = 0.9  # heuristic 2
    loop2: float = 0.9  # heuristic 3
    parallel: float = 0.1  # heuristic 4
    obsolete: float = 0.99  # heuristic 5, under the paper's rule
    share: float = 0.05  # of a task's recent runs; keeps an edge that is too young for the above
    retirement: RetirementRule = "sound"
    noise: float = 0.0  # drops an edge with less than this share of its commonest rival's count
    blocks: bool = True  # if not, parallel work appears as the orders in which it was seen
    automatic: bool = False  # `noise` and `blocks` are chosen to suit the log

    def __post_init__(self) -> None:
        if self.retirement not in ("sound", "paper", "never"):
            raise InvalidInput(
                f"The retirement rule must be sound, paper or never, not {self.retirement!r}."
            )
        if type(self.observations) is not int or self.observations < 1:
            raise InvalidInput("The threshold observations must be a whole number, at least 1.")
        for name in ("blocks", "automatic"):
            if not isinstance(value := getattr(self, name), bool):
                raise InvalidInput(f"The setting {name} must be true or false, not {value!r}.")
        for name in SHARES:
            value = getattr(self, name)
            if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value <= 1:
                raise InvalidInput(f"The threshold {name} must be from 0 to 1, not {value!r}.")

    @property
    def choice(self) -> str | None:
        """What the automatic choice has left out, in a sentence."""
        rare = f"edges with under {percent(self.noise)} of their commonest rival's count"
        parts = [f"{rare} are left out"] * bool(self.noise)
        parts += ["parallel work appears in its usual orders"] * (not self.blocks)
        if not (self.automatic and parts):
            return None
        return f"To keep the model readable, {', and '.join(parts)}."

    def changed(self, **changes: Any) -> "Thresholds":
        """Setting a threshold of the edges ends the automatic choice, unless that is set too.

        >>> Thresholds(automatic=True).changed(retirement="never").automatic
        True
        >>> Thresholds(automatic=True).changed(dependency=0.9).automatic
        False
        """
        automatic = self.automatic and changes.keys() <= {"retirement", "obsolete"}
        return Thresholds(**{**asdict(self), "automatic": automatic, **changes})


SHARES = tuple(field.name for field in fields(Thresholds) if field.type is float)
AUTOMATIC = Thresholds(automatic=True)


class Activity(Struct):
    name: str
    count: int
    participants: list[str]  # the busiest first
    retired_participants: list[str]
    starts: int  # the cases that began with it
    ends: int
    work_seconds: float  # the mean; 0 if the log has no start times
    last_seen: datetime | None


class Edge(Struct):
    source: str
    target: str
    count: int  # how often the target came directly after the source
    confidence: float
    wait_seconds: float  # the mean
    last_seen: datetime | None


class RetiredEdge(Edge):
    retired_at: datetime | None
    evidence: str
    obsolescence: dict[str, float]  # heuristic 5 against each sibling, under the paper's rule


class Gateway(Struct):
    task: str  # or START, or END
    side: Side
    kind: GatewayKind
    branches: list[str]
    parallelism: float  # heuristic 4, the highest of any two branches


class ProcessModel(Struct):
    """The process as it runs now. Counts cover all of its history."""

    cases: int
    events: int
    activities: list[Activity]
    edges: list[Edge]
    implied: list[Pair]  # edges that parallel work always came between, so they have no count
    retired: list[RetiredEdge]
    retired_activities: list[Activity]
    gateways: list[Gateway]
    starts: list[str]  # the tasks with which the model begins
    ends: list[str]


class Change(Struct):
    """One of the eight operations of the paper's Table 1, or the return of something retired."""

    time: datetime | None
    action: Action
    what: Part
    task: str  # an edge's source
    subject: str | None  # the edge's target, the participant, or "split" or "join"
    evidence: str

    @property
    def summary(self) -> str:
        thing = {
            "task": f"Task {self.task}",
            "participant": f"Participant {self.subject} of {self.task}",
            "gateway": f"{'Split after' if self.subject == 'split' else 'Join before'} {self.task}",
            "edge": f"Edge {self.task} → {self.subject}",
        }[self.what]
        return f"{thing} {self.action}"


class Conformance(Struct):
    cases: int
    fitting: int  # the cases that replay without a missing or remaining token
    fitness: float | None  # from 0 to 1; None without cases
    precision: float | None


class Difference(Struct):
    """Where observed behaviour and a diagram disagree."""

    kind: Literal["unknown_task", "unused_task", "unexpected_edge", "unused_edge"]
    task: str  # an edge's source
    target: str | None
    elements: list[str]  # the BPMN ids to mark
    count: int
    text: str
