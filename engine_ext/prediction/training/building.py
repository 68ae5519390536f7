"""From a dataset to a finished model."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch

from engine_ext.prediction import evaluation, storage
from engine_ext.prediction.card import Card, Cohort
from engine_ext.prediction.encoding import Encoder, Schema
from engine_ext.prediction.ensemble import Ensemble
from engine_ext.prediction.model import Model
from engine_ext.prediction.training.dataset import Dataset
from engine_ext.prediction.training.export import Exporter
from engine_ext.prediction.training.fitting import EncodedCases, Fitter
from engine_ext.prediction.training.network import Network
from engine_ext.prediction.training.settings import Settings, matches
from engine_ext.prediction.truth import Example, Truth

MAX_VALIDATION_CASES = 5000
_MEMBERS_PER_THREAD = 20
HIDE_WORD = 0.1
HIDE_CODE = 0.5  # else the network learns cases by their codes, and neglects the number itself


def new_fitter(dataset: Dataset, settings: Settings) -> Fitter:
    encoder = Encoder(dataset.inputs.schema)
    violation = dataset.violation
    truth = Truth.of(dataset.examples, dataset.inputs, violation)
    # A callable is not stored, so its model has to tell a passed deadline by itself.
    in_doubt = np.isnan(truth.shown) | (violation.expression is None)
    rows = encoder.encode(example.trace for example in dataset.examples)
    network = Network(
        members=settings.members,
        units=settings.units,
        vocabulary=encoder.vocabulary,
        width=encoder.width,
        classes=len(encoder.schema.activities) + 1,
        hiding=_hiding(encoder.schema),
        generator=torch.Generator().manual_seed(settings.seed),
    )
    return Fitter(network, EncodedCases(rows, truth, in_doubt), dataset.split, settings.seed)


@contextmanager
def threads_for(members: int) -> Iterator[None]:
    """With less work each, threads mostly wait for one another, above all on a busy host."""
    allowed = torch.get_num_threads()
    torch.set_num_threads(min(allowed, max(members // _MEMBERS_PER_THREAD, 1)))
    try:
        yield
    finally:
        torch.set_num_threads(allowed)


def build(
    dataset: Dataset, settings: Settings, chosen: bool, progress: Callable[[float], None]
) -> Model:
    inputs, violation = dataset.inputs, dataset.violation
    encoder = Encoder(inputs.schema)
    fitter = new_fitter(dataset, settings)
    fitter.fit(settings.max_updates, lambda share: progress(0.05 + 0.8 * share))

    later = dataset.examples[dataset.split :]
    calibration = fitter.calibrate(len(later))

    def graphs() -> tuple[bytes, bytes]:
        exporter = Exporter(fitter.average, encoder.slots, calibration, fitter.cases.time_unit)
        return exporter.step(), exporter.sequence()

    held_out = later[:: -(-len(later) // MAX_VALIDATION_CASES)]
    truth = Truth.of(held_out, inputs, violation)
    scores = evaluation.score(encoder, Ensemble(*graphs()), held_out)
    files = {
        storage.INPUTS: storage.to_json(inputs),
        storage.VALIDATION: storage.dump_validation(evaluation.with_scores(truth, scores)),
    }
    validation = storage.load_validation(files)  # as rounded, so that tuning again gives the same
    progress(0.87)

    fitter.catch_up()
    files[storage.STEP], files[storage.SEQUENCE] = graphs()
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
        costs=settings.costs,
        policy=validation.tune(settings.costs, settings.policy),
        quality=evaluation.report(truth, scores, validation, settings.costs),
    )
    files[storage.CARD] = storage.to_json(card, readable=True)
    progress(1)
    return Model(storage.seal(files), violation)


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
