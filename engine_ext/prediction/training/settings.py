"""What a user may set for a training run."""

from fnmatch import fnmatchcase

from msgspec import Struct

from engine_ext.core.errors import InvalidInput
from engine_ext.prediction.policies import Costs, PolicyKind

MAX_MEMBERS = 200
MAX_UNITS = 256


class TrainingOptions(Struct, frozen=True):
    """In the engine, the costs and the policy come from the adaptation plan."""

    members: int = 20
    units: int = 32
    seed: int = 0
    max_updates: int = 3000  # training stops sooner once the validation cases stop improving
    checkpoints: tuple[str, ...] | None = None  # activities or BPMN ids; None for every task
    ignore: tuple[str, ...] = ()  # variables, or patterns such as "debug_*"
    keep: tuple[str, ...] = ()  # variables that only seem to give the outcome away

    def __post_init__(self) -> None:
        limits = {"members": MAX_MEMBERS, "units": MAX_UNITS, "max_updates": 10**6}
        for name, limit in limits.items():
            if not 1 <= (value := getattr(self, name)) <= limit:
                raise InvalidInput(f"{name} must be from 1 to {limit:,}, not {value}.")
        if not 0 <= self.seed < 2**63:
            raise InvalidInput(f"The seed must be a whole number from 0, not {self.seed}.")


class Settings(TrainingOptions, frozen=True):
    costs: Costs = Costs()
    policy: PolicyKind = "threshold"


def matches(name: str, patterns: tuple[str, ...]) -> bool:
    return name in patterns or any(fnmatchcase(name, pattern) for pattern in patterns)
