"""What an experiment was asked to do, and what it has found so far."""

from typing import Literal, get_args

from msgspec import Struct

from engine_ext.routing.beliefs import Belief
from engine_ext.routing.calibration import Scale
from engine_ext.routing.context import Segments
from engine_ext.routing.differences import Difference
from engine_ext.routing.evidence import Criterion
from engine_ext.routing.office import Office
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
    unit: str | None = None  # a start variable; cases with the same value stay together

    @property
    def router_name(self) -> str:
        return str(self.router.__struct_config__.tag)

    @property
    def timed(self) -> Criterion | None:
        """The first part of the reward that queues can change."""
        return next((each for each in self.criteria if each.weight and each.is_waiting), None)

    @property
    def is_all_time(self) -> bool:
        return all(each.is_waiting for each in self.criteria if each.weight)

    @property
    def can_use_periods(self) -> bool:
        """A period gives one version all cases, which a named router, a cap or a unit forbids."""
        is_free = isinstance(self.router, Survival) and self.cap == 1 and not self.unit
        return is_free and self.timed is not None


class Recheck(Struct, frozen=True):
    """The winner seems to have fallen behind. Only concurrent cases can tell that from a season."""

    rival: int
    since: float
    confirmed: bool = False


class Findings(Struct, frozen=True):
    """All that routing a case needs to know."""

    scales: tuple[Scale | None, ...] = ()  # one per criterion
    segments: tuple[Segments, ...] = ()
    belief: Belief | None = None
    fitted_changes: int = 0  # the ledger's count when the router last learned
    fitted_at: float = 0.0
    beats: frozenset[tuple[int, int]] = frozenset()  # (better, worse)
    removed: dict[int, str] = {}  # by a guardrail, with the PPI's name
    winner: int | None = None  # on the PPI; see `standing`
    doubt: str | None = None  # a guardrail on which the winner may yet prove harmful
    # Per version, how much of the evidence that it needs to win it has, from 0 to 1.
    progress: tuple[float, ...] = ()
    decided_at: float | None = None
    withdrawn: int | None = None  # had won side by side, before a queue showed
    differences: tuple[Difference, ...] = ()
    office: Office = Office()
    recheck: Recheck | None = None
    overdue: int = 0  # cases of the winner that an automatic promotion waits for

    def holding_back(self, version: int | None) -> list[Difference]:
        return [each for each in self.differences if each.version == version and each.holds_back]

    def unsettled(self, version: int | None) -> list[Difference]:
        """Clear differences and signs of them, unless the owner has accepted them."""
        return [d for d in self.differences if d.version == version and d.accepted is None]

    @property
    def is_settled(self) -> bool:
        """Whether there is a winner, and nothing that may yet count against it."""
        is_open = self.doubt or self.overdue or self.unsettled(self.winner)
        return self.winner is not None and not is_open

    @property
    def standing(self) -> int | None:
        """The winner, unless it is held back."""
        return None if self.holding_back(self.winner) else self.winner
