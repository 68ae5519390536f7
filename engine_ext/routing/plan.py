"""What an experiment was asked to do, and what it has found so far."""

from typing import Literal, get_args

from msgspec import Struct

from engine_ext.routing.beliefs import Belief
from engine_ext.routing.calibration import Scale
from engine_ext.routing.context import Segments
from engine_ext.routing.evidence import Criterion
from engine_ext.routing.routers import LinUCB, LTAvgR, Split, Thompson
from engine_ext.routing.survival import Survival

Goal = Literal["decide", "earn"]
AnyRouter = Survival | LTAvgR | LinUCB | Thompson | Split

ROUTERS = tuple(router.__struct_config__.tag for router in get_args(AnyRouter))


class ExperimentPlan(Struct, frozen=True):
    """Versions are known by their place in `versions`. The first is the incumbent."""

    versions: tuple[str, ...]
    criteria: tuple[Criterion, ...]  # the reward's parts, then the guardrails
    router: AnyRouter = Survival()
    context: tuple[str, ...] = ()
    goal: Goal = "decide"
    cap: float = 1.0  # on the challengers' share, together
    alpha: float = 0.05  # the accepted chance of a wrong winner
    patience: float | None = None  # seconds after which a running case counts as stuck
    auto_promote: bool = False
    seed: int = 0

    @property
    def router_name(self) -> str:
        return str(self.router.__struct_config__.tag)


class Findings(Struct, frozen=True):
    """All that routing a case needs to know. What has been proved is never taken back."""

    scales: tuple[Scale | None, ...] = ()  # one per criterion
    segments: tuple[Segments, ...] = ()
    belief: Belief | None = None
    fitted_changes: int = 0  # the ledger's count when the router last learned
    fitted_at: float = 0.0
    beats: frozenset[tuple[int, int]] = frozenset()  # (better, worse)
    removed: dict[int, str] = {}  # by a guardrail, with the PPI's name
    winner: int | None = None
    doubt: str | None = None  # a guardrail on which the winner may yet prove harmful
    # Per version, how much of the evidence that it needs to win it has, from 0 to 1.
    progress: tuple[float, ...] = ()
