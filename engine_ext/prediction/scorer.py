"""Live scoring from a bounded cache of case states."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence

from engine_ext.core.events import Event, Trace
from engine_ext.prediction.model import CaseState, Model, Prediction
from engine_ext.prediction.outlook import Outlook


class Scorer:
    """Scores running cases with one model, and forgets the least recently used past `max_bytes`.

    The cache is never the truth. Each score comes with a mark, which the caller stores with the
    step and hands back with the case's next events. If the step was rolled back, or another node
    has moved the case on, the marks differ and the state is rebuilt from the case's events.
    """

    def __init__(self, model: Model, max_bytes: int = 64 * 2**20) -> None:
        self.model = model
        encoder_bytes = 2048 + 40 * (model.encoder.slots + model.encoder.width)
        self.capacity = max_bytes // (2 * model.ensemble.blank.cell.nbytes + encoder_bytes)
        self.rebuilds = 0
        self._states: OrderedDict[Hashable, CaseState] = OrderedDict()
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._states)

    def score(
        self,
        case: Hashable,
        mark: int | None,
        events: Sequence[Event],
        history: Callable[[], Trace],
    ) -> tuple[Prediction, int]:
        """The prediction after `events`, the activities since `mark`, and the new mark.

        `history` gives the whole case, `events` included. It is called only if the cache does not
        hold the state at `mark`, as for a case's first score, whose mark is None.
        """
        prediction, state = self._advance(case, mark, events, history)
        return prediction, _mark(state)

    def score_ahead(
        self,
        case: Hashable,
        mark: int | None,
        events: Sequence[Event],
        history: Callable[[], Trace],
    ) -> tuple[Prediction, Outlook | None, int]:
        """As `score`, with the case's outlook for the time until its next activity."""
        prediction, state = self._advance(case, mark, events, history)
        return prediction, self.model.outlook(state), _mark(state)

    def _advance(
        self,
        case: Hashable,
        mark: int | None,
        events: Sequence[Event],
        history: Callable[[], Trace],
    ) -> tuple[Prediction, CaseState]:
        with self._lock:
            state = self._states.pop(case, None)
        if state is not None and events and _mark(state) == mark:
            prediction, state = self.model.advance(state, events)
        else:
            self.rebuilds += 1
            prediction, state = self.model.rebuild(history())
        with self._lock:
            self._states[case] = state
            if len(self._states) > self.capacity:
                self._states.popitem(last=False)
        return prediction, state

    def forget(self, case: Hashable) -> None:
        """Frees the state of a case that has ended."""
        with self._lock:
            self._states.pop(case, None)


def _mark(state: CaseState) -> int:
    return state.seen << 32 | state.fingerprint
