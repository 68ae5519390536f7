"""Turns an owner's settings into an experiment's plan, or says what is wrong with them."""

import math
import secrets
from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from typing import Any, cast

import msgspec

from engine_ext.core.errors import InvalidInput
from engine_ext.core.text import check_name, located, one_of
from engine_ext.ppis.checking import amount, amount_of
from engine_ext.ppis.definition import Ppi
from engine_ext.routing.evidence import Criterion
from engine_ext.routing.plan import ROUTERS, AnyRouter, ExperimentPlan, Goal

MAX_VERSIONS = 8
MAX_CONTEXT = 5
MAX_PPIS = 10
MAX_ALPHA = 0.5


class Setup(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    """The settings of a new experiment."""

    versions: Sequence[str]
    ppi: str | Mapping[str, float]  # or several, each with its weight
    router: str = "survival"
    context: Sequence[str] = ()
    goal: str = "decide"
    # Per PPI, (low, high). The reward is then linear, not a rank among the incumbent's cases.
    ranges: Mapping[str, Sequence[float | str]] = {}
    guardrails: Sequence[str] = ()
    cap: float = 1.0
    weights: Mapping[str, float] = {}  # per version, for the router "split"
    options: Mapping[str, float] = {}  # the router's own
    auto_promote: bool = False
    patience: str | None = None
    alpha: float = 0.05
    seed: int | None = None
    unit: str | None = None  # a start variable, such as "customer"


def make_plan(
    settings: Mapping[str, Any], find_ppi: Callable[[str], Ppi], active: str | None
) -> ExperimentPlan:
    """The incumbent is the active version if that takes part, and otherwise the first."""
    for name in settings:
        one_of("experiment setting", name, Setup.__struct_fields__)
    setup = Setup(**{name: value for name, value in settings.items() if value is not None})
    labels = _names("versions", setup.versions, MAX_VERSIONS)
    if len(labels) < 2:
        raise InvalidInput("An experiment needs at least two versions.")
    versions = tuple(sorted(labels, key=lambda label: label != active))
    check_room_for_cap(checked_cap(setup.cap), labels, active)
    if not isinstance(setup.auto_promote, bool):
        raise InvalidInput(f"auto_promote is True or False, not {setup.auto_promote!r:.40}.")
    if setup.seed is not None and not (type(setup.seed) is int and abs(setup.seed) < 2**63):
        raise InvalidInput(f"The seed must be a whole number, not {setup.seed!r:.40}.")
    check_name("The unit, a start variable's name,", setup.unit)
    return ExperimentPlan(
        versions,
        _criteria(setup, find_ppi),
        _router(setup, versions),
        _names("context", setup.context, MAX_CONTEXT),
        checked_goal(setup.goal),
        checked_cap(setup.cap),
        _positive("alpha, the accepted chance of a wrong winner,", setup.alpha, most=MAX_ALPHA),
        None if setup.patience is None else _patience(setup.patience),
        setup.auto_promote,
        secrets.randbits(53) if setup.seed is None else setup.seed,
        setup.unit,
    )


def checked_goal(goal: str) -> Goal:
    return cast(Goal, one_of("goal", goal, ("decide", "earn")))


def checked_cap(cap: float) -> float:
    return _positive("The cap, a share such as 0.2,", cap, most=1)


def check_room_for_cap(cap: float, versions: Sequence[str], active: str | None) -> None:
    if cap < 1 and active is not None and active not in versions:
        raise InvalidInput(
            f"A limit on the challengers' share keeps the other cases on the active version, so "
            f"{active} must take part in the experiment."
        )


def _criteria(setup: Setup, find_ppi: Callable[[str], Ppi]) -> tuple[Criterion, ...]:
    mix = {setup.ppi: 1.0} if isinstance(setup.ppi, str) else _mapping("ppi", setup.ppi)
    _names("ppi", list(mix), MAX_PPIS)
    if not mix:
        raise InvalidInput("Name the PPI by which the versions are compared.")
    weights = {name: _positive(f"The weight of {name!r}", weight) for name, weight in mix.items()}
    guardrails = _names("guardrails", setup.guardrails, MAX_PPIS)
    ranges = _mapping("ranges", setup.ranges)
    for name in ranges:
        one_of("PPI in this experiment called", name, [*weights, *guardrails])
    shares = [(name, weight / sum(weights.values())) for name, weight in weights.items()]
    return tuple(
        Criterion(
            ppi := find_ppi(name), share, _range(ppi, ranges[name]) if name in ranges else None
        )
        for name, share in shares + [(name, 0.0) for name in guardrails]
    )


def _range(ppi: Ppi, given: object) -> tuple[float, float]:
    with located(f"The range of {ppi.name!r}"):
        if not isinstance(given, list | tuple) or len(given) != 2:
            raise InvalidInput("Give it as (low, high).")
        low, high = (amount_of(ppi, end) for end in given)
        if low >= high:
            raise InvalidInput("Its low end must come first, whichever way is better.")
    return low, high


def _router(setup: Setup, versions: tuple[str, ...]) -> AnyRouter:
    name = one_of("router", str(setup.router).lower(), ROUTERS)
    options: dict[str, Any] = {**_mapping("options", setup.options), "name": name}
    if "weights" in options:
        raise InvalidInput("Give weights as a setting of their own: weights={'A': 9, 'B': 1}.")
    if weights := _mapping("weights", setup.weights):
        if name != "split":
            raise InvalidInput("Only the router 'split' takes weights. Others take a cap.")
        if weights.keys() != set(versions):
            raise InvalidInput(f"Give one weight for each of the versions {', '.join(versions)}.")
        options["weights"] = [_positive(f"The weight of {v!r}", weights[v]) for v in versions]
    try:
        return cast(AnyRouter, msgspec.convert(options, AnyRouter))
    except msgspec.ValidationError as error:
        raise InvalidInput(f"The options of the router {name!r}: {error}.") from None


def _patience(given: str | timedelta) -> float:
    with located("`patience`"):
        return _positive("It", amount(given, is_time=True), most=math.inf)


def _names(setting: str, given: object, most: int) -> tuple[str, ...]:
    if not isinstance(given, list | tuple):
        raise InvalidInput(f"{setting} must be a list of names, not {given!r:.60}.")
    if len(given) > most:
        raise InvalidInput(f"{setting} takes up to {most} names, not {len(given)}.")
    for name in given:
        check_name(f"Each name in {setting}", "" if name is None else name)
        if given.count(name) > 1:
            raise InvalidInput(f"{setting} names {name!r} twice.")
    return tuple(given)


def _mapping(setting: str, given: object) -> Mapping[str, Any]:
    if not isinstance(given, Mapping):
        raise InvalidInput(f"{setting} must be a dict by name, not {given!r:.60}.")
    return given


def _positive(what: str, given: object, most: float = 1e9) -> float:
    if isinstance(given, bool) or not isinstance(given, int | float) or not 0 < given <= most:
        limit = f" and at most {most:g}" if most <= 1 else ""
        raise InvalidInput(f"{what} must be a number above 0{limit}, not {given!r:.40}.")
    return float(given)
