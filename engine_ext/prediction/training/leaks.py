"""Finds variables that a log filled in afterwards, and which so give the outcome away.

An exporter writes a case's final status, end date or variant on the case, or on each of its
events, as if it had been known all along. So only what a case holds at its first checkpoint is
under suspicion. What a later event writes was known then, however telling it is.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from itertools import chain, compress
from typing import Any

import numpy as np

from engine_ext.core.events import Trace
from engine_ext.prediction import metrics
from engine_ext.prediction.policies import Flags, Numbers
from engine_ext.prediction.truth import Example, finished
from engine_ext.prediction.values import as_number, as_seconds, as_word, known

_TOO_GOOD = 0.98
_FEW_VALUES = 20
_MANY_PATHS = 8
# A name that speaks of the end lowers the bar; it is never enough by itself.
_TOO_GOOD_FOR_ITS_NAME = 0.75
_NAME_PART = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_TIME_WORD = re.compile("date|datum|time(stamp)?|day")  # as in "enddate" or "dateclosed"
_DAY = 86_400
_AFTERWARDS = re.compile(
    "(case)?(end|ended|final|last|status|outcome|result|verdict|label|actual|closed?|closing"
    "|finish(ed)?|complet(ed|ion)|resol(ved|ution)|accepted|approved|selected|rejected|cancell?ed"
    "|late|delayed|decided|decision|delivered|modified|updated|eind|ende|abschluss){1,2}"
)
_BEFOREHAND = re.compile("plan(ned)?|expected|estimated|target|due|deadline|scheduled|promised")


def find_leaks(examples: Sequence[Example]) -> dict[str, str]:
    """The reason for each variable that must be left out. The examples have an activity."""
    traces = [example.trace for example in examples]
    firsts = [dict(known(t.attributes)) | dict(known(t.activities[0].data)) for t in traces]
    violated = np.array([example.violated for example in examples])
    starts = np.array([as_seconds(trace.started) for trace in traces])
    durations = np.array([as_seconds(t.ended) if finished(t) else np.nan for t in traces]) - starts
    paths = [tuple(event.activity for event in trace.activities) for trace in traces]
    lengths = np.array([len(t.activities) if finished(t) else np.nan for t in traces])
    done = np.array([finished(trace) for trace in traces])

    def reason(name: str, values: list[Any]) -> str | None:
        bar = _TOO_GOOD_FOR_ITS_NAME if _speaks_of_the_end(name) else _TOO_GOOD
        words = [None if value is None else as_word(value) for value in values]
        numbers = np.array([as_number(value) for value in values])
        ahead = np.array([as_seconds(value) for value in values]) - starts
        if _is_end(ahead, durations) or _follows(ahead, durations, bar):
            return "it tells when the case ends"
        if _follows(numbers, durations, bar) or _follows(numbers, lengths, _TOO_GOOD):
            return "it tells how long the case runs"
        if _names_path(words, paths):
            return "it names the case's whole path"
        guesses = (numbers, ahead, _rates_elsewhere(words, violated))
        if any(_separates(guess, violated, bar) for guess in guesses):
            return "it tells the outcome by itself, from the start"
        if _filled_for_one_outcome(words, violated):
            return "it is filled in for one outcome only"
        if _is_later_date(name, ahead + starts, traces, done):
            return "it is a date that is known only later"
        return None

    counts = Counter(name for first in firsts for name in first)
    names = sorted(name for name, count in counts.items() if count >= max(len(firsts) / 100, 5))
    reasons = {name: reason(name, [first.get(name) for first in firsts]) for name in names}
    return {name: why for name, why in reasons.items() if why}


def _speaks_of_the_end(name: str) -> bool:
    return _has_part(name, _AFTERWARDS) and not _has_part(name, _BEFOREHAND)


def _has_part(name: str, words: re.Pattern[str]) -> bool:
    parts = (_TIME_WORD.sub(" ", part.lower()).split() for part in _NAME_PART.findall(name))
    whole = (part.lower() for part in _NAME_PART.findall(name))
    return any(map(words.fullmatch, chain(whole, *parts)))


def _is_later_date(name: str, dates: Numbers, traces: Sequence[Trace], done: Flags) -> bool:
    """A date that lies ahead at the first checkpoint is either a plan or a record made later."""
    firsts = np.array([as_seconds(trace.activities[0].time) for trace in traces])
    present, ahead = ~np.isnan(dates), dates > firsts
    if ahead.sum() < max(present.sum() / 4, 5) or _has_part(name, _BEFOREHAND):
        return False
    if _has_part(name, _AFTERWARDS):
        return True
    if (~done).sum() >= _FEW_VALUES and present[~done].mean() < present[done].mean() / 4:
        return True  # the cases that are still open do not have it yet

    def is_time_of_an_event(date: float, trace: Trace) -> bool:
        after = np.array([as_seconds(event.time) for event in trace.activities[1:]]) - date
        slack = _DAY if date % _DAY == 0 else 60
        return bool(((after > -60) & (after < slack)).any())

    hits = [
        is_time_of_an_event(dates[at], traces[at]) for at in np.flatnonzero(ahead & done).tolist()
    ]
    return len(hits) >= _FEW_VALUES and bool(np.mean(hits) > 0.9)


def _filled_for_one_outcome(words: Sequence[str | None], violated: Flags) -> bool:
    """Such as the reason for a rejection, or an amount that stays 0 until it is paid."""
    filled = np.array([word not in (None, "0") for word in words])
    if len(set(compress(words, filled))) < 3:
        return False
    for outcome in (violated, ~violated):
        expected = outcome.mean() * filled.sum()
        if expected >= _FEW_VALUES and outcome[filled].sum() <= (1 - _TOO_GOOD) * expected:
            return True
    return False


def _is_end(ahead: Numbers, durations: Numbers) -> bool:
    both = ~np.isnan(ahead) & (durations > 0)
    near = np.abs(ahead - durations)[both] <= 0.02 * durations[both]
    return len(near) >= _FEW_VALUES and bool(near.mean() > 0.8)


def _follows(values: Numbers, other: Numbers, bar: float) -> bool:
    both = ~np.isnan(values + other)
    values, other = values[both], other[both]
    if len(values) < _FEW_VALUES or min(len(set(values)), len(set(other))) < 5:
        return False
    return bool(abs(np.corrcoef(metrics.ranks(values), metrics.ranks(other))[0, 1]) >= bar)


def _names_path(words: Sequence[str | None], paths: Sequence[Hashable]) -> bool:
    groups: defaultdict[str, Counter[Hashable]] = defaultdict(Counter)
    for word, path in zip(words, paths, strict=True):
        if word is not None:
            groups[word][path] += 1
    repeated = [group for group in groups.values() if group.total() > 1]
    usual = [group.most_common(1)[0] for group in repeated]
    agreeing = sum(count - 1 for _, count in usual)
    varied = len({path for path, _ in usual}) >= _MANY_PATHS
    return varied and agreeing >= _TOO_GOOD * sum(group.total() - 1 for group in repeated)


def _rates_elsewhere(words: Sequence[str | None], violated: Flags) -> Numbers:
    """For each case, the violation rate of its word in the other half of the cases."""
    half = np.random.default_rng(0).permutation(len(words)) % 2
    keys = list(zip(half.tolist(), words, strict=True))
    counts, hits = Counter(keys), Counter(compress(keys, violated))
    overall = float(violated.mean())
    others = zip((1 - half).tolist(), words, strict=True)
    return np.array([(hits[other] + overall) / (counts[other] + 1) for other in others])


def _separates(guess: Numbers, violated: Flags, bar: float) -> bool:
    present = ~np.isnan(guess)
    positives = int(violated[present].sum())
    if present.mean() < 0.5 or min(positives, int(present.sum()) - positives) < 5:
        return False
    area = metrics.auc(violated[present], guess[present])
    return area is not None and not 1 - bar < area < bar
