"""Turns a proposal into a version, and into an experiment against the one it was made from."""

from collections.abc import Collection
from dataclasses import dataclass
from itertools import count
from typing import Any

from msgspec import Struct

from engine_ext.analysis.live.store import Analysis
from engine_ext.analysis.proposals import Proposal
from engine_ext.core.errors import Conflict, InvalidInput, NotFound
from engine_ext.db import Database
from engine_ext.ppis.service import Ppis
from engine_ext.routing.live.report import Report
from engine_ext.routing.live.service import Experiments
from engine_ext.runtime.processes import Processes
from engine_ext.runtime.versions import Version, Versions


class ProposedVersion(Struct, frozen=True):
    process: str
    proposal: Proposal
    incumbent: str
    files: dict[str, bytes]  # the incumbent's, with the edited diagram in place of its own


@dataclass
class Challengers:
    _db: Database
    _processes: Processes
    _versions: Versions
    _ppis: Ppis
    _experiments: Experiments

    def proposed(self, analysis: Analysis, rank: int) -> ProposedVersion:
        answer = analysis.answer
        proposals = answer.suggestions.proposals if answer and answer.suggestions else []
        if not answer or type(rank) is not int or not 1 <= rank <= len(proposals):
            raise NotFound(f"Analysis {analysis.id} has no proposal {rank!r:.40}.")
        proposal = proposals[rank - 1]
        if proposal.bpmn is None or answer.edited_version is None:
            raise NotFound(f"The proposal {proposal.summary!r} comes without a diagram.")
        incumbent = self._versions.definition(analysis.process, answer.edited_version)
        files = {**incumbent.files, incumbent.diagram: proposal.bpmn.encode()}
        return ProposedVersion(analysis.process, proposal, answer.edited_version, files)

    def deploy(
        self, new: ProposedVersion, confirmed: Collection[str], label: str | None, by: str | None
    ) -> Version:
        if unanswered := [each for each in new.proposal.questions if each not in confirmed]:
            raise InvalidInput(
                f"Events cannot show this, so please check and confirm it first: {unanswered[0]}"
            )
        return self._versions.deploy(*new.files.items(), label=label, process=new.process, by=by)

    def start_experiment(
        self,
        new: ProposedVersion,
        confirmed: Collection[str],
        label: str | None,
        ppi: str | None,
        by: str | None,
        settings: dict[str, Any],
    ) -> Report:
        process = new.process
        with self._db.transaction():
            self._processes.lock(process)
            if (active := self._processes.get(process).active) != new.incumbent:
                raise Conflict(
                    f"The proposal changes version {new.incumbent}, but {active} is the active "
                    f"one. Analyse {active}, so that the challenger lacks nothing that it has."
                )
            versions = [new.incumbent, self.deploy(new, confirmed, label, by).label]
            ppi = ppi or self.duration_ppi(process) or self._define_duration(process, by)
            return self._experiments.start(process, versions, ppi, by=by, **settings)

    def duration_ppi(self, process: str) -> str | None:
        """The first by which a quicker case is a better one."""
        ppis = self._ppis.list(process)
        return next((p.name for p in ppis if (p.measure, p.better) == ("duration", "lower")), None)

    def _define_duration(self, process: str, by: str | None) -> str:
        taken = {ppi.name for ppi in self._ppis.list(process)}
        names = ("duration" if number == 1 else f"duration_{number}" for number in count(1))
        name = next(name for name in names if name not in taken)
        return self._ppis.define(process, name, measure="duration", better="lower", by=by).name
