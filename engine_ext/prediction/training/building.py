"""From a dataset to a finished model."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from msgspec.structs import replace

from engine_ext.prediction import evaluation, storage
from engine_ext.prediction.ages import WaitingScores, by_age, score_waiting
from engine_ext.prediction.card import AgeQuality, Card, Cohort
from engine_ext.prediction.encoding import Encoder, Feature, Floats, Schema
from engine_ext.prediction.ensemble import Ensemble
from engine_ext.prediction.model import Model
from engine_ext.prediction.policies import Numbers
from engine_ext.prediction.training.batches import EncodedCases
from engine_ext.prediction.training.dataset import Dataset
from engine_ext.prediction.training.export import Exporter
from engine_ext.prediction.training.fitting import NEXT_ACTIVITY, Fitter, next_activity_loss
from engine_ext.prediction.training.network import Network
from engine_ext.prediction.training.settings import Settings, matches
from engine_ext.prediction.truth import Example, Truth

MAX_VALIDATION_CASES = 5000
_MEMBERS_PER_THREAD = 20
HIDE_WORD = 0.1
HIDE_CODE = 0.5  # else the network learns cases by their codes, and neglects the number itself
MAX_SPECIALISTS = 5
SPECIALIST_DROPOUT = 0.05
_SPECIALIST_GAIN = 0.02  # of the loss; for less, they are not worth their time in every step

Progress = Callable[[float], None]


def new_fitter(dataset: Dataset, settings: Settings) -> Fitter:
    encoder = Encoder(dataset.inputs.schema)
    # The start date tells old habits from new ones, but would take the latest swing for a habit.
    dates = [at for at, c in enumerate(encoder.schema.columns) if c.reading == Feature.CASE_START]
    network = Network(
        members=settings.members,
        units=settings.units,
        vocabulary=encoder.vocabulary,
        width=encoder.width,
        classes=len(encoder.schema.activities) + 1,
        hiding=_hiding(encoder.schema),
        generator=torch.Generator().manual_seed(settings.seed),
        unread=dates if dataset.swings.are_large else (),
    )
    return Fitter(network, EncodedCases(dataset), dataset.case_split, settings.seed)


@contextmanager
def threads_for(members: int) -> Iterator[None]:
    """With less work each, threads mostly wait for one another, above all on a busy host."""
    allowed = torch.get_num_threads()
    torch.set_num_threads(min(allowed, max(members // _MEMBERS_PER_THREAD, 1)))
    try:
        yield
    finally:
        torch.set_num_threads(allowed)


def build(dataset: Dataset, settings: Settings, chosen: bool, progress: Progress) -> Model:
    inputs, violation = dataset.inputs, dataset.violation
    encoder, scale = Encoder(inputs.schema), inputs.timescale
    assert scale is not None
    fitter = new_fitter(dataset, settings)
    left = fitter.fit(settings.max_updates, lambda share: progress(0.05 + 0.6 * share))
    specialists = _specialists(fitter, dataset, settings, left, lambda s: progress(0.65 + 0.2 * s))

    later = dataset.examples[dataset.split :]
    evidence = len(later) / dataset.swings.design_effect
    calibrations = fitter.calibrate(evidence)

    def graphs() -> dict[str, bytes]:
        unit, extra = fitter.cases.time_unit, specialists.average if specialists else None
        exporter = Exporter(fitter.average, encoder.slots, calibrations, unit, extra)
        return {
            storage.STEP: exporter.step(),
            storage.SEQUENCE: exporter.sequence(),
            storage.SILENCE: exporter.silence(),
        }

    held_out, networks = later[:: -(-len(later) // MAX_VALIDATION_CASES)], graphs()
    truth = Truth.of(held_out, inputs, violation)
    scores = evaluation.score(encoder, Ensemble(*networks.values()), held_out)
    usual_rate = float(np.nanmean(dataset.outcomes)) if dataset.swings.are_clear else None

    def assemble(networks: dict[str, bytes], falls_back: bool, ages: list[AgeQuality]) -> Model:
        scored = evaluation.with_scores(truth, scores)
        files = {
            storage.INPUTS: storage.to_json(replace(inputs, falls_back=falls_back)),
            storage.VALIDATION: storage.dump_validation(scored, usual_rate),
        }
        validation = storage.load_validation(files)  # rounded, as later tuning will find it
        quality = evaluation.report(truth, scores, validation, settings.costs)
        card = Card(
            violation=violation.description,
            violation_chosen=chosen,
            members=settings.members,
            units=settings.units,
            seed=settings.seed,
            updates=fitter.updates,
            fit=_period(dataset.examples[: dataset.split]),
            validation=_period(later),
            skipped_cases=dataset.skipped,
            variables=inputs.schema.variables,
            left_out=dataset.left_out,
            ignored=tuple(name for name in dataset.left_out if matches(name, settings.ignore)),
            kept=settings.keep,
            costs=settings.costs,
            policy=validation.tune(settings.costs, settings.policy),
            quality=replace(quality, by_age=ages),
            falls_back=falls_back,
        )
        files[storage.CARD] = storage.to_json(card, readable=True)
        return Model(storage.seal(files | networks), violation)

    waiting = score_waiting(assemble(networks, False, []), held_out, truth)
    if falls_back := not _beats_plain_rate(truth, scores, truth.plain_rates(scale), waiting):
        evaluation.use_plain_rate(truth, scores, scale)
    progress(0.87)
    for each in filter(None, (fitter, specialists)):
        each.catch_up()
    calibrations = fitter.calibrate(evidence, calibrations)
    model = assemble(graphs(), falls_back, by_age(waiting))
    progress(1)
    return model


def _specialists(
    fitter: Fitter, dataset: Dataset, settings: Settings, updates: int, progress: Progress
) -> Fitter | None:
    """A few members that go on to learn the next activity alone, if that makes it better."""
    if not updates:
        return None
    members = min(-(-settings.members // 4), MAX_SPECIALISTS)
    network = fitter.network.first(members, SPECIALIST_DROPOUT)
    further = Fitter(network, fitter.cases, dataset.case_split, settings.seed, NEXT_ACTIVITY)
    further.fit(updates, progress)
    before, after = (each.validation_loss(next_activity_loss) for each in (fitter, further))
    return further if after < before * (1 - _SPECIALIST_GAIN) else None


def _beats_plain_rate(truth: Truth, scores: Floats, plain: Numbers, waiting: WaitingScores) -> bool:
    """By the Brier score on open cases, or at checkpoints for a log without times.

    Two figures were calibrated on these cases, so the networks must win by what that is worth.
    """
    _, violated, ours, theirs = waiting
    if not len(violated):
        scored = evaluation.with_scores(truth, scores)
        rows = scored.open & ~scored.last
        violated = scored.per_event(truth.violated)[rows]
        ours, theirs = scored.probability[rows], plain[rows]
    errors = [float(np.square(risk - violated).sum()) for risk in (ours, theirs)]
    return errors[0] < errors[1] * (1 - 2 / len(truth.lengths))


def _hiding(schema: Schema) -> list[float]:
    variables = (HIDE_CODE if name in schema.numbers else HIDE_WORD for name in schema.words)
    return [0, HIDE_WORD, HIDE_WORD, *variables]  # never the activity


def _period(examples: Sequence[Example]) -> Cohort:
    return Cohort(
        cases=len(examples),
        events=sum(len(example.trace.activities) for example in examples),
        violations=sum(example.violated for example in examples),
        first_start=examples[0].trace.started,
        last_start=examples[-1].trace.started,
    )
