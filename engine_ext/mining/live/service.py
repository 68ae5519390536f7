"""`engine.mining`: a living model of each process, and of each of its versions."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from typing import Any, NamedTuple

from engine_ext.core.errors import InvalidInput, NotFound
from engine_ext.core.events import Trace
from engine_ext.core.stored import Format
from engine_ext.core.text import check_name, one_of
from engine_ext.db import Database
from engine_ext.history.erasure import Erasure
from engine_ext.history.followers import Followers
from engine_ext.history.log import History
from engine_ext.mining.differences import Paths, differences
from engine_ext.mining.discovery import Discovery
from engine_ext.mining.live.follower import Follower
from engine_ext.mining.live.rule_labels import distinct_labels, read_rule_labels
from engine_ext.mining.live.store import MinerStore
from engine_ext.mining.miner import Miner
from engine_ext.mining.model import (
    AUTOMATIC,
    Change,
    Conformance,
    Difference,
    ProcessModel,
    Thresholds,
)
from engine_ext.mining.process_map import View
from engine_ext.runtime.processes import Processes
from engine_ext.runtime.versions import Version, Versions
from engine_ext.work.audit import Audit

_SETTING = Format("mining", Thresholds)
_KEPT_MODELS = 16
_KEPT_VERSIONS = 256
_FOLLOWER = "mining"


class _Mined(NamedTuple):
    found: Discovery
    rule_tasks: dict[str, set[str]]  # the tasks in which each rule has fired


@dataclass
class Mining:
    """Shows what `run_due` has counted. Without a `version`, that is all the process's cases."""

    _db: Database
    _processes: Processes
    _versions: Versions
    _log: History
    _followers: Followers
    _erasure: Erasure
    _audit: Audit

    def __post_init__(self) -> None:
        self._store = MinerStore(self._db)
        self._discovery = lru_cache(_KEPT_MODELS)(self._discover)
        self._labels_in = lru_cache(_KEPT_VERSIONS)(self._read_labels)
        follower = Follower(self._store, self._log)
        self._followers.follow(_FOLLOWER)(follower)
        self._followers.on_retraction(_FOLLOWER, follower.retract)
        self._erasure.wait_for(_FOLLOWER)
        self._erasure.after_erasing(self._fold_erased_cases)
        self._processes.on_replaced(self._forget)

    def discover(self, process: str, version: str | None = None) -> Discovery:
        return self._mined(process, version).found

    def model(self, process: str, version: str | None = None) -> ProcessModel:
        return self.discover(process, version).model

    def changes(
        self, process: str, version: str | None = None, *, since: datetime | None = None
    ) -> list[Change]:
        """Newest first."""
        if since and since.utcoffset() is None:
            raise InvalidInput("`since` needs a time zone, such as tzinfo=UTC.")
        changes = self.discover(process, version).changes
        return [each for each in changes if not since or (each.time and each.time >= since)]

    def map(
        self,
        process: str,
        version: str | None = None,
        *,
        view: View = "frequency",
        detail: float = 0.5,
        retired: bool = True,
    ) -> str:
        """As SVG. `detail` runs from the main paths at 0, by the model at 0.5, to everything.

        Without `retired`, it is the map of all history, on which nothing is marked as gone.
        """
        return self.discover(process, version).svg(view, detail, retired=retired)

    def discover_in(
        self, process: str, traces: Iterable[Trace], version: str | None = None
    ) -> Discovery:
        """Of only these cases, with the process's thresholds and the labels of its rules."""
        miner = Miner()
        miner.add(traces)
        return self._labelled(miner, process, version, self._settings(process)).found

    def bpmn(self, process: str, version: str | None = None) -> bytes:
        name = self._processes.get(process).name
        return self.discover(process, version).bpmn(process, name)

    def deploy(
        self,
        process: str,
        version: str | None = None,
        *,
        label: str | None = None,
        by: str | None = None,
    ) -> Version:
        """Deploys the mined BPMN as a new version, which is active only if it is the first."""
        if self.discover(process, version).empty:
            raise InvalidInput(f"Nothing has been mined of {process!r} yet.")
        source = ("mined.bpmn", self.bpmn(process, version))
        return self._versions.deploy(source, label=label, by=by)

    def conformance(self, process: str, version: str | None = None) -> Conformance:
        """Fitness and precision of the mined BPMN against the latest finished cases."""
        return self.discover(process, version).conformance()

    def differences(
        self, process: str, version: str | None = None, *, diagram: str | None = None
    ) -> list[Difference]:
        """From the diagram with that label: by default the version's own, or the active one."""
        label = diagram or version or self._processes.get(process).active
        if label is None:
            raise NotFound(f"{process!r} has no diagram to compare with. Deploy one first.")
        deployed = self._versions.definition(process, label)
        paths = Paths(process, deployed.elements, deployed.flows, deployed.files[deployed.diagram])
        found, rule_tasks = self._mined(process, version)
        return differences(found.graph, paths, rule_tasks)

    def thresholds(self, process: str) -> Thresholds:
        """Those in force. If they are `automatic`, with what was chosen for all the cases."""
        settings = self._settings(process)
        return self.discover(process).thresholds if settings.automatic else settings

    def configure(self, process: str, *, by: str | None = None, **changed: Any) -> Thresholds:
        """Changes some of the `Thresholds`. They apply at once, to all that was counted.

        Setting a threshold of the edges ends the automatic choice, and `automatic=True` resumes it.
        """
        for name in changed:
            one_of("threshold", name, Thresholds.__struct_fields__)
        with self._db.transaction():
            self._processes.lock(process)
            self._processes.put(process, _SETTING, self._settings(process).changed(**changed))
            self._audit.record("configure mining", by=by, process=process, **changed)
        return self.thresholds(process)

    def _settings(self, process: str) -> Thresholds:
        return self._processes.setting(process, _SETTING) or AUTOMATIC

    def _mined(self, process: str, version: str | None) -> _Mined:
        thresholds = self._settings(process)
        check_name("A version", version)
        mined = self._discovery(process, version, thresholds, self._store.position(process))
        if version is not None and mined.found.empty:
            self._versions.get(process, version)  # other systems' versions need no diagram
        return mined

    def _forget(self, process: str) -> None:
        self._discovery.cache_clear()
        self._labels_in.cache_clear()

    def _fold_erased_cases(self, process: str, requested: bool) -> None:
        """The journal tells who did what and when in each case. The counts do not."""
        with self._db.transaction():
            self._followers.lock(_FOLLOWER)
            cases = self._store.cases_in_journal(process)
            if len(self._log.summaries(cases)) < len(cases):
                self._store.fold(process)

    def _discover(
        self, process: str, version: str | None, thresholds: Thresholds, position: int
    ) -> _Mined:
        """`position` only tells the cache when the counts have moved on."""
        return self._labelled(self._store.miner(process, version), process, version, thresholds)

    def _labelled(
        self, miner: Miner, process: str, version: str | None, thresholds: Thresholds
    ) -> _Mined:
        rules = self._store.rules(process)
        known = self._rule_labels(process, version) if rules else {}
        labels = distinct_labels({n: known[n] for n in rules if n in known}, miner.activities)
        rule_tasks = {labels.get(name, name): tasks for name, tasks in rules.items()}
        return _Mined(miner.discover(thresholds, labels), rule_tasks)

    def _rule_labels(self, process: str, version: str | None) -> dict[str, str]:
        """As that version has them, or else as the newest that has the rule."""
        deployed = [each.label for each in self._versions.list(process)]
        labels: dict[str, str] = {}
        for label in sorted(deployed, key=lambda label: label == version):
            labels |= self._labels_in(process, label)
        return labels

    def _read_labels(self, process: str, version: str) -> dict[str, str]:
        return read_rule_labels(self._versions.definition(process, version).files.values())
