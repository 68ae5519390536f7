"""A case's tokens as bytes. The case's own variables are stored apart from them."""

from collections.abc import Mapping
from typing import Any

import msgspec
from SpiffWorkflow.util.task import TaskState

from engine_ext.core import values
from engine_ext.core.errors import EngineError
from engine_ext.spiff.specs.base import Node
from engine_ext.spiff.tokens import Token, TokenIncident
from engine_ext.spiff.workflow import Workflow

FORMAT = 2  # the first byte; MessagePack follows
# Stored by names of our own, as SpiffWorkflow's numbers may change with its releases.
_STATES = {
    "future": TaskState.FUTURE,
    "waiting": TaskState.WAITING,
    "ready": TaskState.READY,
    "started": TaskState.STARTED,
    "completed": TaskState.COMPLETED,
    "error": TaskState.ERROR,
}
_NAMES = {state: name for name, state in _STATES.items()}


class Row(msgspec.Struct, array_like=True, gc=False):
    """One token. It comes after its parent."""

    number: int
    spec: str
    parent: int
    state: str
    listening: bool
    memory: dict[str, Any]
    variables: str
    incident: TokenIncident | None


class State(msgspec.Struct, array_like=True, gc=False):
    issued: int  # the highest token number so far
    rows: list[Row]
    memory: dict[str, Any] = {}  # of the case itself


_HEADER = bytes([FORMAT])
_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(State).decode


def dump(workflow: Workflow) -> bytes:
    tokens = list(workflow.task_tree.held.values())
    rows = []
    for token in tokens:
        if token.held:
            tokens += token.held.values()
        rows.append(
            Row(
                token.id,
                token.task_spec.name,
                token.parent.id,
                _NAMES[token._state],
                token.listening,
                token.internal_data,
                token.data_text,
                token.incident,
            )
        )
    return _HEADER + _encode(State(workflow.issued, rows, workflow.task_tree.internal_data))


def read(state: bytes) -> State:
    if state and state[0] != FORMAT:
        raise EngineError(
            f"The case is stored in format {state[0]}, and this release reads format {FORMAT}. "
            "Run the same release of engine-ext on every node."
        )
    try:
        return _decode(state[1:])
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise EngineError(f"The case's stored state is damaged: {error}.") from None


def restore(workflow: Workflow, state: State, specs: Mapping[str, Node]) -> None:
    tokens, workflow.issued = workflow.tasks, state.issued
    workflow.task_tree.internal_data = state.memory
    try:
        for row in state.rows:
            spec = specs[row.spec]
            token = Token(workflow, spec, tokens[row.parent], _STATES[row.state], row.number)
            token.listening = row.listening
            token.internal_data = row.memory
            token.incident = row.incident
            if row.variables:
                token.data, token.data_text = values.loads(row.variables), row.variables
            spec.restore(token)
    except KeyError as error:
        raise EngineError(f"The case's stored state does not fit its diagram: {error}.") from None
    workflow.completed = not state.rows
