"""An owner's settings for adapting the cases of a process, from the API or from a diagram."""

import hashlib
from collections.abc import Callable, Iterable, Mapping
from datetime import timedelta
from typing import Any, Literal, TypeVar, get_args

import msgspec
from msgspec import Struct
from msgspec.structs import asdict, replace

from engine_ext.core import values
from engine_ext.core.durations import parse_duration
from engine_ext.core.errors import InvalidInput
from engine_ext.core.model import Element
from engine_ext.core.stored import Format
from engine_ext.core.text import check_name, filled_in, literal, one_of, read_settings, split_names
from engine_ext.prediction.card import Card
from engine_ext.prediction.model import Model
from engine_ext.prediction.policies import Costs, Policy, PolicyKind, Reliability, Static, Threshold

Mode = Literal["observe", "ask", "automatic"]

PREFIX = "adaptation."
MAX_UNTREATED = 0.9
MAX_PRIORITY = 10**6
_LARGEST_AMOUNT = 10**15
_LONGEST_LEAD = timedelta(days=36_500)


class Actions(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What an adaptation does to its case."""

    variables: dict[str, Any] = {}
    migrate: str | None = None  # a version's label
    priority: int | None = None
    reassign: str | None = None  # who gets the case's open tasks
    message: str | None = None
    signal: str | None = None
    handler: str | None = None

    def __str__(self) -> str:
        steps = [f"set {name} to {_json(value)}" for name, value in self.variables.items()]
        wordings = {
            "migrate": "move to version {}",
            "priority": "raise the priority to {}",
            "reassign": "give the open tasks to {}",
            "message": "send the message {}",
            "signal": "send the signal {}",
            "handler": "call the handler {}",
        }
        given = ((wording, getattr(self, name)) for name, wording in wordings.items())
        steps += [wording.format(value) for wording, value in given if value is not None]
        return ", ".join(steps) or "nothing"


class Plan(Actions, frozen=True, kw_only=True, omit_defaults=False, forbid_unknown_fields=True):
    """Costs that are left out are those on the model's card."""

    mode: Mode = "ask"
    untreated: float = 0.1  # the share of alarms that is left alone, to measure the effect
    penalty: float | None = None
    cost: float | None = None  # of one adaptation, in the penalty's unit
    effectiveness: tuple[float, float] | None = None  # assumed: early in a case, and late
    policy: PolicyKind = "threshold"
    threshold: float | None = None  # a probability, a reliability or a checkpoint; None tunes it
    checkpoints: tuple[str, ...] = ()  # activities or BPMN ids; by default, the model's
    timer: bool = True  # whether a case that sits still is alarmed as its deadline nears
    lead: timedelta | None = None  # how long before; None is a fifth of the time allowed
    seed: int | None = None

    @property
    def actions(self) -> Actions:
        return Actions(**{name: getattr(self, name) for name in Actions.__struct_fields__})

    def costs(self, card: Card | None) -> Costs:
        default = card.costs if card else Costs()
        penalty = default.penalty if self.penalty is None else self.penalty
        cost = default.adaptation / default.penalty * penalty if self.cost is None else self.cost
        return Costs(cost, self.effectiveness or default.effectiveness, penalty)

    def tune(self, model: Model) -> Policy:
        if self.threshold is None:
            return model.tune(self.costs(model.card), self.policy)
        if self.policy == "static":
            return Static(int(self.threshold))
        return (Reliability if self.policy == "reliability" else Threshold)(self.threshold)

    def leaves_untreated(self, case_id: int) -> bool:
        """Random, but the same each time, so that a step that is repeated cannot draw again."""
        digest = hashlib.blake2b(f"{self.seed}:{case_id}".encode(), digest_size=8).digest()
        return int.from_bytes(digest) < self.untreated * 2**64


def make_plan(settings: Mapping[str, Any]) -> Plan:
    """Takes values as they are, or as the text of a form or a diagram."""
    for name in settings:
        one_of("adaptation setting", name, Plan.__struct_fields__)
    given = filled_in(settings)
    given |= {name: read(given[name]) for name, read in _READERS.items() if name in given}
    plan = read_settings("An adaptation setting", given, Plan)
    if plan.actions == Actions() and "mode" not in given:
        plan = replace(plan, mode="observe")
    _check(plan)
    return plan


def plan_in(properties: Mapping[str, str], elements: Iterable[Element]) -> Plan | None:
    """The plan that a diagram sets with properties such as `adaptation.mode`, if it does."""
    settings: dict[str, Any] = {}
    for key, text in properties.items():
        name = key.removeprefix(PREFIX)
        if key.startswith(f"{PREFIX}variables."):
            settings.setdefault("variables", {})[name.partition(".")[2]] = literal(text)
        elif key == f"{PREFIX}variables":
            raise InvalidInput(f"The property {key!r} needs a name, as in {key}.expedite.")
        elif key.startswith(PREFIX):
            settings[name] = text
    if marked := [element.id for element in elements if _is_marked(element)]:
        settings["checkpoints"] = [*_names(settings.get("checkpoints", ())), *marked]
    return make_plan(settings) if settings else None


def _is_marked(element: Element) -> bool:
    marked = False
    for key, text in element.properties.items():
        if key.startswith(PREFIX):
            one_of(f"property, on the element {element.id!r}, called", key, [f"{PREFIX}checkpoint"])
            marked = one_of(f"value of {key}", text.strip().lower(), ["true", "false"]) == "true"
    return marked


def _check(plan: Plan) -> None:
    costs = plan.costs(None)
    if max(costs.penalty, costs.adaptation) > _LARGEST_AMOUNT:
        raise InvalidInput(f"The penalty and the cost can be at most {_LARGEST_AMOUNT:,}.")
    for name in ("migrate", "reassign", "message", "signal", "handler"):
        check_name(f"The setting {name!r}", getattr(plan, name))
    for checkpoint in plan.checkpoints:
        check_name("A checkpoint", checkpoint)
    if plan.mode != "observe" and plan.actions == Actions():
        names = ", ".join(f"`{name}`" for name in Actions.__struct_fields__)
        raise InvalidInput(f"Adapting a case needs an action. Give one of: {names}.")
    if not 0 <= plan.untreated <= MAX_UNTREATED:
        raise InvalidInput(
            f"The untreated share must be from 0 to {MAX_UNTREATED}, not {plan.untreated}."
        )
    if plan.priority is not None and not 0 < plan.priority <= MAX_PRIORITY:
        raise InvalidInput(f"The priority must be from 1 to a million, not {plan.priority}.")
    if plan.lead is not None and not timedelta(0) < plan.lead <= _LONGEST_LEAD:
        raise InvalidInput("`lead` must be more than 0 and at most a hundred years.")
    if plan.seed is not None and not 0 <= plan.seed < 2**63:
        raise InvalidInput(f"The seed must be a whole number from 0, not {plan.seed}.")
    if plan.threshold is not None:
        _check_threshold(plan.policy, plan.threshold)


def _check_threshold(policy: PolicyKind, threshold: float) -> None:
    if policy in ("always", "never"):
        raise InvalidInput(f"The policy {policy!r} takes no threshold.")
    if policy == "static":
        if not (1 <= threshold <= 10**6 and threshold % 1 == 0):
            raise InvalidInput("A static policy's threshold is a checkpoint's number, from 1.")
    elif not 0 <= threshold <= 1:
        raise InvalidInput(f"The threshold must be from 0 to 1, not {threshold}.")


Holder = TypeVar("Holder", bound=Struct)


class FormatWithActions(Format[Holder]):
    """Keeps the exact types of the variables that the value's actions set."""

    def dumps(self, value: Holder) -> str:
        return super().dumps(_recoded(value, values.pack))

    def loads(self, text: str | bytes) -> Holder:
        return _recoded(super().loads(text), values.unpack)


def _recoded(holder: Holder, recode: Callable[[dict[str, Any]], dict[str, Any]]) -> Holder:
    [(name, actions)] = [each for each in asdict(holder).items() if isinstance(each[1], Actions)]
    return replace(holder, **{name: replace(actions, variables=recode(actions.variables))})


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()


def _names(given: Any) -> Any:
    return split_names(given) if isinstance(given, str) else given


def _pair(given: object) -> object:
    """One figure for the whole case, or two, as in `0.9:0.5`."""
    parts = [part.strip() for part in given.split(":")] if isinstance(given, str) else given
    parts = parts if isinstance(parts, list | tuple) else [parts]
    return [*parts, *parts] if len(parts) == 1 else parts


def _share(given: object) -> object:
    if isinstance(given, str) and given.endswith("%"):
        number = literal(given[:-1])
        return number / 100 if type(number) in (int, float) else given
    return given


_READERS: dict[str, Any] = {
    "variables": values.own_copy,
    "mode": lambda given: one_of("mode", str(given).lower(), get_args(Mode)),
    "policy": lambda given: one_of("policy", str(given).lower(), get_args(PolicyKind)),
    "untreated": _share,
    "threshold": _share,
    "effectiveness": _pair,
    "checkpoints": _names,
    "lead": lambda given: given if isinstance(given, timedelta) else parse_duration(str(given)),
}
