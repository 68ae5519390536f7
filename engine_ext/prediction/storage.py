"""A model's files: their names, their format, and the checks that a model passes before it runs."""

import hashlib
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from engine_ext.core.errors import InvalidInput, NotFound
from engine_ext.core.events import Event
from engine_ext.prediction.card import Card
from engine_ext.prediction.encoding import Schema
from engine_ext.prediction.habits import Habits
from engine_ext.prediction.policies import ScoredCases
from engine_ext.prediction.timescale import Timescale
from engine_ext.prediction.violation import Finality

FORMAT = 2
MANIFEST = "manifest.json"
INPUTS = "inputs.json"
CARD = "card.json"
VALIDATION = "validation.json"
STEP = "step.onnx"
SEQUENCE = "sequence.onnx"
SILENCE = "silence.onnx"  # from format 2 on
CONTENTS = (INPUTS, CARD, VALIDATION, STEP, SEQUENCE, SILENCE)

T = TypeVar("T")


class CorruptModel(InvalidInput):
    """A model's files are incomplete, changed or of a newer format."""


class Inputs(Struct, frozen=True):
    """All that scoring needs besides the networks."""

    schema: Schema
    expression: str | None  # None if the violation was given as a callable
    finality: Finality
    checkpoints: tuple[str, ...] | None  # where alarms may be raised; None for everywhere
    timed: bool  # whether the log had timestamps
    timescale: Timescale | None = None  # None in format 1
    habits: Habits = Habits()
    falls_back: bool = False  # the risk is the plain rate at the case's age

    def marks(self, event: Event) -> bool:
        """Whether the event is a checkpoint, by its activity or its BPMN id."""
        marked = self.checkpoints
        return marked is None or event.activity in marked or event.element in marked


class _Manifest(Struct):
    format: int
    sha256: dict[str, str] = {}


class _Validation(Struct):
    lengths: list[int]
    violated: list[int]
    probability: list[float]
    votes: list[float]
    open: list[int]
    usual_rate: float | None = None


def to_json(value: Any, *, readable: bool = False) -> bytes:
    text = msgspec.json.encode(value)
    return (msgspec.json.format(text) if readable else text) + b"\n"


def from_json(content: bytes, name: str, shape: type[T]) -> T:
    try:
        return msgspec.json.decode(content, type=shape)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise CorruptModel(f"The model's {name} cannot be read: {error}.") from None


def read_card(content: bytes) -> Card:
    card = from_json(content, CARD, Card)
    # Cards of release 0.1.0 have no such field, only this sentence.
    ignored = tuple(name for name, why in card.left_out.items() if why == "it was to be ignored")
    return replace(card, ignored=card.ignored or ignored)


def dump_validation(scored: ScoredCases, usual_rate: float | None) -> bytes:
    return to_json(
        _Validation(
            scored.lengths.tolist(),
            scored.violated.astype(int).tolist(),
            scored.probability.round(4).tolist(),
            scored.votes.round(4).tolist(),
            scored.open.astype(int).tolist(),
            usual_rate,
        )
    )


def load_validation(files: Mapping[str, bytes]) -> ScoredCases:
    stored = from_json(files[VALIDATION], VALIDATION, _Validation)
    return ScoredCases(
        np.array(stored.lengths, np.intp),
        np.array(stored.violated, bool),
        np.array(stored.probability),
        np.array(stored.votes),
        np.array(stored.open, bool),
        stored.usual_rate,
    )


def seal(files: Mapping[str, bytes]) -> dict[str, bytes]:
    """The files with a manifest of their checksums."""
    sums = {name: _checksum(name, files[name]) for name in CONTENTS}
    return {**files, MANIFEST: to_json(_Manifest(FORMAT, sums), readable=True)}


def _checksum(name: str, content: bytes) -> str:
    # Git may change the line ends of a model that is kept in a repository.
    text = content.replace(b"\r\n", b"\n") if name.endswith(".json") else content
    return hashlib.sha256(text).hexdigest()


def verify(files: Mapping[str, bytes]) -> dict[str, bytes]:
    """The files that belong to the model."""
    if MANIFEST not in files:
        raise CorruptModel(f"This is no model: it has no {MANIFEST}.")
    manifest = from_json(files[MANIFEST], MANIFEST, _Manifest)
    if manifest.format > FORMAT:
        raise CorruptModel(
            f"The model has format {manifest.format}, and this engine-ext reads up to {FORMAT}. "
            "Upgrade engine-ext."
        )
    names = [name for name in CONTENTS if name != SILENCE or manifest.format > 1]
    for name in names:
        if name not in files:
            raise CorruptModel(f"The model is incomplete: {name} is missing.")
        if _checksum(name, files[name]) != manifest.sha256.get(name):
            raise CorruptModel(f"The model is corrupt: {name} does not match its checksum.")
    return {name: bytes(files[name]) for name in (*names, MANIFEST)}


def read_folder(folder: Path) -> dict[str, bytes]:
    if not folder.is_dir():
        raise NotFound(f"There is no model folder {folder}.")
    paths = [folder / name for name in (MANIFEST, *CONTENTS)]
    return {path.name: path.read_bytes() for path in paths if path.is_file()}


def check_writable(folder: Path) -> None:
    """Fails now where `write_folder` would fail after the training."""
    existing = next(path for path in (folder, *folder.resolve().parents) if path.exists())
    if not existing.is_dir():
        raise InvalidInput(f"The model cannot go into {folder}: {existing} is a file.")
    tempfile.TemporaryFile(dir=existing).close()
    ours = (folder / STEP).exists()
    for name in (MANIFEST, *CONTENTS):
        if (folder / name).exists() and not ours:
            raise InvalidInput(f"{folder} holds a {name} that is not a model's. Choose another.")


def write_folder(folder: Path, files: Mapping[str, bytes]) -> None:
    """Replaces a model that is there only once all is written, and leaves other files alone."""
    check_writable(folder)
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".writing-", dir=folder) as staging:
        for name, content in files.items():
            Path(staging, name).write_bytes(content)
        for name in files:
            Path(staging, name).replace(folder / name)
