"""The latest cases that a model has scored and whose outcome is known, erased ones included.

Cases are taken in cohorts of neighbouring ids. So an erased case needs no id of its own to keep its
place, and erasing it changes no figure.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from math import inf

from msgspec.structs import astuple

from engine_ext.core.clock import Clock, to_micros
from engine_ext.core.stored import Format
from engine_ext.db import Database, placeholders
from engine_ext.history.eraser import Erasing
from engine_ext.history.log import OPEN_CASES, History
from engine_ext.prediction.live.quality import Observed, settled_prefix

WINDOW = 500  # cases
COHORT = 20  # ids
_LOOK_BACK = 4 * WINDOW
_ENOUGH = _LOOK_BACK + COHORT  # to have the oldest cohort whole

_OBSERVED = Format("erased case's outcome", Observed)


@dataclass
class RecentOutcomes:
    _db: Database
    _clock: Clock
    _log: History
    _weights: Callable[[str, int, int], Mapping[int, float]]

    def window(self, process: str, model: int) -> tuple[list[Observed], int]:
        """The cases to judge the model by, and how many of the same age have no outcome yet."""
        newest = "WHERE process = ? AND model = ? ORDER BY 1 DESC LIMIT ?"
        ended, erased = (
            self._db.rows(f"{select} {newest}", (process, model, _ENOUGH))
            for select in (
                "SELECT case_id, violated FROM outcomes",
                "SELECT cohort, observed FROM erased_outcomes",
            )
        )
        erased_in = Counter(cohort for cohort, _ in erased)
        ended_in = erased_in + Counter(case_id // COHORT for case_id, _ in ended)
        recent = _latest(sorted(ended_in), ended_in, _LOOK_BACK)
        first = recent[0] if len(recent) < len(ended_in) else 0
        still_open, last = self._open_cases(process, model, first)
        outcomes = dict(still_open + ended)
        known = erased_in + Counter(c // COHORT for c, flag in outcomes.items() if flag is not None)
        unknown = Counter(case // COHORT for case, flag in outcomes.items() if flag is None)
        cohorts = [cohort for cohort in sorted(known + unknown) if first <= cohort <= last]
        settled = settled_prefix([known[c] for c in cohorts], [unknown[c] for c in cohorts])
        window = set(_latest(cohorts[:settled], known + unknown, WINDOW))
        stored = {
            case: bool(flag)
            for case, flag in outcomes.items()
            if flag is not None and case // COHORT in window
        }
        cases = [*self._observed(process, model, stored).values()]
        cases += (_OBSERVED.loads(text) for cohort, text in erased if cohort in window)
        return sorted(cases, key=astuple), sum(unknown[cohort] for cohort in window)

    def keep(self, erasing: Erasing) -> None:
        """Cases that were on time end first, so without them a model would seem to drift."""
        process, ids = erasing.process, erasing.case_ids
        by_model: dict[int, dict[int, bool]] = defaultdict(dict)
        sql = (
            f"SELECT model, case_id, violated FROM outcomes WHERE case_id IN ({placeholders(ids)})"
        )
        for model, case_id, violated in self._db.rows(sql, ids):
            by_model[model][case_id] = bool(violated)
        for model, outcomes in by_model.items():
            cases = self._observed(process, model, outcomes).items()
            self._db.execute_many(
                "INSERT INTO erased_outcomes VALUES (?, ?, ?, ?)",
                sorted((process, model, n // COHORT, _OBSERVED.dumps(case)) for n, case in cases),
            )
            own = "FROM erased_outcomes WHERE process = ? AND model = ?"
            self._db.execute(
                f"DELETE {own} AND cohort < (SELECT cohort {own} ORDER BY 1 DESC LIMIT 1 OFFSET ?)",
                (process, model, process, model, _ENOUGH),
            )

    def _open_cases(
        self, process: str, model: int, first: int
    ) -> tuple[list[tuple[int, int | None]], float]:
        """Each with its outcome, if that has shown, and the last cohort that was read whole."""
        rows = self._db.rows(
            f"""SELECT id, outcome, deadline
                FROM {OPEN_CASES} JOIN scores ON case_id = id AND checkpoint = (
                    SELECT MAX(checkpoint) FROM scores WHERE case_id = id AND model = ?)
                WHERE id >= ? ORDER BY id LIMIT ?""",
            (process, model, first * COHORT, _LOOK_BACK),
        )
        now, imported_at = to_micros(self._clock.now()), self._log.last_import_at(process)
        overdue = {
            case: due for case, outcome, due in rows if outcome is None and due and due < now
        }
        # Only a later import tells that an imported case was still open at its deadline.
        late = {
            case
            for case, summary in self._log.summaries(overdue).items()
            if summary.origin != "import" or overdue[case] < imported_at
        }
        outcomes = [(case, 1 if case in late else outcome) for case, outcome, _ in rows]
        return outcomes, rows[-1][0] // COHORT - 1 if len(rows) == _LOOK_BACK else inf

    def _observed(
        self, process: str, model: int, outcomes: Mapping[int, bool]
    ) -> dict[int, Observed]:
        if not outcomes:
            return {}
        weights = self._weights(process, min(outcomes), max(outcomes))
        cases = {
            case: Observed(violated, weights.get(case, 1.0), [], [])
            for case, violated in outcomes.items()
        }
        summaries = self._log.summaries(outcomes)
        for case, checkpoint, probability, votes in self._db.rows(
            f"""SELECT case_id, checkpoint, probability, votes FROM scores
                WHERE case_id IN ({placeholders(outcomes)}) AND model = ? AND open = 1
                ORDER BY case_id, checkpoint""",
            [*outcomes, model],
        ):
            # As on the card, a case's last activity is no prediction of its outcome.
            known = summaries.get(case)
            if not known or (known.status == "completed" and checkpoint >= known.activity_count):
                continue
            cases[case].probabilities.append(probability)
            cases[case].votes.append(votes)
        return cases


def _latest(cohorts: list[int], sizes: Mapping[int, int], most: int) -> list[int]:
    """The last of the cohorts that together hold at most so many cases."""
    total = 0
    for taken, cohort in enumerate(reversed(cohorts)):
        if (total := total + sizes[cohort]) > most:
            return cohorts[len(cohorts) - taken :]
    return cohorts
