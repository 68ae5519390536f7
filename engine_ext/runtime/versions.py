"""Deploying diagrams as versions that run side by side."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

import msgspec
from msgspec.structs import astuple, replace

from engine_ext.core.clock import Clock, from_micros, to_micros
from engine_ext.core.errors import Conflict, InvalidInput, InvalidModel, NotFound, Problem
from engine_ext.core.forms.model import Form, joined
from engine_ext.core.model import Element
from engine_ext.core.text import check_name
from engine_ext.core.users import Forbidden, acting_user
from engine_ext.db import Database
from engine_ext.runtime.clock_rules import OWNERS_CLOCKS, clock_rules, guarding_deadlines
from engine_ext.runtime.outlook import Draft, NewCases, Routing, lost_safeguards
from engine_ext.runtime.processes import Process, Processes
from engine_ext.runtime.replacements import Replacements
from engine_ext.runtime.sources import Source, digest_of, own_digest_of, read_sources
from engine_ext.spiff import EDITION, Definition, needs_trust, parse, process_ids
from engine_ext.work.audit import Audit

_NEEDS_NO_TRUST = """NOT EXISTS (SELECT 1 FROM versions
    WHERE versions.process = cases.process AND label = cases.version AND needs_trust = 1)"""
_OUTDATED = (
    "It runs by the rules of an earlier release. For today's, deploy its diagram under a new label."
)


class OtherProcess(InvalidModel):
    """The files hold the process `found`, and not the one that the caller expected."""

    def __init__(self, definition: Definition, expected: str) -> None:
        self.found = definition.process
        message = (
            f"The diagram's process id is {self.found!r}, so it is no version of {expected!r}. "
            "Change the id in the modeler, or deploy it as a process of its own."
        )
        super().__init__([Problem(message, file=definition.diagram)])


class Version(msgspec.Struct, eq=False):
    process: str
    label: str
    active: bool
    deployed_at: datetime
    deployed_by: str | None
    notes: list[Problem] = []  # from `deploy` alone: what runs, but perhaps not as it was meant
    # Of those whose start names no version, unless a hook of the application picks another.
    new_cases: NewCases = "none"
    outlook: str = ""  # from `deploy` and `activate`: the same in sentences, with what else to know
    already_deployed: bool = False  # from `deploy` alone: these files made it on an earlier call

    def __eq__(self, other: object) -> bool:
        """The same files again give an equal version, whatever its outlook says."""
        return isinstance(other, Version) and astuple(self)[:-2] == astuple(other)[:-2]


Check = Callable[[Definition], object]
Adviser = Callable[[Definition], Iterable[str]]
Experiment = Callable[[str], Sequence[str]]
ActivationListener = Callable[[Definition, str | None], object]


@dataclass
class Versions:
    _db: Database
    _clock: Clock
    _processes: Processes
    _audit: Audit
    _trust_scripts: bool

    def __post_init__(self) -> None:
        self._definitions: dict[tuple[str, str], Definition] = {}
        self._uncommitted: set[tuple[str, str]] = set()
        self._checks: list[Check] = []
        self._advisers: list[Adviser] = []
        self._listeners: list[ActivationListener] = []
        self._start_forms: dict[str, tuple[int, Form | None]] = {}  # with the stamp
        self._experiments: list[Experiment] = []
        self._processes.on_replaced(self._forget)
        # For a query on `cases`: those that this node may step.
        self.runnable = "1 = 1" if self._trust_scripts else _NEEDS_NO_TRUST

    def before_deployment(self, check: Check) -> None:
        """Calls `check(definition)` on each diagram. An `InvalidInput` from it refuses that."""
        self._checks.append(check)

    def advised_by(self, adviser: Adviser) -> None:
        """`adviser(definition)` gives further notes on a diagram that has passed its checks."""
        self._advisers.append(adviser)

    def on_activation(self, listener: ActivationListener) -> None:
        """Calls `listener(definition, by)` in the transaction that makes a version active.

        An error undoes the activation. Text that it returns is added to the version's `outlook`.
        """
        self._listeners.append(listener)

    def shared_by(self, experiment: Experiment) -> None:
        """`experiment(process)` gives the labels among which it shares new cases just now, if any.

        A deployment then tells the truth about them, and a start form asks for what each needs.
        """
        self._experiments.append(experiment)

    def check(
        self,
        *sources: Source,
        process: str | None = None,
        base: str | None = None,
        expect: str | None = None,
        by: str | None = None,
    ) -> Definition:
        """Raises InvalidModel, with every problem, if the files could not be deployed."""
        return self._draft(read_sources(sources), process, base, expect, by).definition

    def deploy(
        self,
        *sources: Source,
        label: str | None = None,
        process: str | None = None,
        base: str | None = None,
        expect: str | None = None,
        activate: bool = False,
        by: str | None = None,
    ) -> Version:
        """The first version becomes active. The same files again give the version they made.

        Decision tables and forms without a diagram replace their own in the process that uses
        them. The other files are those of the version `base`, by default the active one.

        `expect` is the id of the process that the files are meant for. If they hold no such
        process, they are refused with `OtherProcess`, where they would else make a new one.
        """
        check_name("A label", label)
        files = read_sources(sources)
        try:
            draft = self._draft(files, process, base, expect, by)
        except InvalidModel:
            if not (earlier := self._made_by_earlier_release(files, process or expect, label, by)):
                raise
            label, draft = earlier
        definition, process = draft.definition, draft.definition.process
        digest = digest_of(definition.files)
        with self._db.transaction():
            self._processes.ensure(process, definition.name)
            self._processes.lock(process)
            before = self._routing(process)
            digests = dict(
                self._db.rows(
                    "SELECT label, digest FROM versions WHERE process = ? ORDER BY id", (process,)
                )
            )
            label = label or _label_for(digest, digests, before.active)
            compared = digest_of if draft.base else own_digest_of
            if label not in digests:
                self._store(definition, label, digest, by)
            elif compared(self._files(process, label)) != compared(definition.files):
                raise Conflict(
                    f"{process!r} already has a version {label!r}, made from other files. "
                    "Versions never change: choose a new label."
                )
            remarks: Sequence[str] = ()
            if not digests:
                remarks = self._activate(definition, label, by)
            elif activate and before.active != label:
                remarks = self._activate(self.definition(process, label), label, by)
            version = self.get(process, label)
            outlook = [
                f"Version {label} is deployed{', and is active' * version.active}.",
                *draft.origin(label, list(digests)),
                *([_OUTDATED] if self.definition(process, label).outdated else []),
                *self._outlook(before, label),
                *remarks,
                *draft.elsewhere(self._other_active_files(process, by), is_first=not digests),
            ]
        return replace(
            version,
            notes=list(definition.notes),
            outlook=" ".join(outlook),
            already_deployed=label in digests,
        )

    def activate(self, process: str, label: str, *, by: str | None = None) -> Version:
        """New cases start on this version. Running cases stay on theirs."""
        definition = self.definition(process, label)
        with self._db.transaction():
            self._processes.lock(process)
            before = self._routing(process)
            remarks = self._activate(definition, label, by) if before.active != label else ()
            outlook = [f"Version {label} is active.", *self._outlook(before, label), *remarks]
            return replace(self.get(process, label), outlook=" ".join(outlook))

    def form(self, process: str, label: str, element: str | None = None) -> Form | None:
        """A task's, or without an element the start form, as it holds for this version's cases."""
        settings = self._processes.settings(process)
        definition = self.definition(process, label, settings.stamp)
        form = definition.forms.get(element) if element else definition.start_form
        return guarding_deadlines(form, clock_rules(definition, settings.get(OWNERS_CLOCKS)))

    def start_form(self, process: str, label: str | None = None) -> Form | None:
        """Without a label, one that suits every version on which a new case may start."""
        if label is not None:
            return self.form(process, label)
        stamp = self._processes.settings(process).stamp
        known = self._start_forms.get(process)
        if known is None or known[0] != stamp:
            labels = self._routing(process).labels
            forms = (self.form(process, each) for each in labels)
            known = self._start_forms[process] = stamp, joined(form for form in forms if form)
        return known[1]

    def get(self, process: str, label: str) -> Version:
        versions = self.list(process)
        for version in versions:
            if version.label == label:
                return version
        labels = ", ".join(version.label for version in versions) or "none"
        raise NotFound(f"{process!r} has no version {label!r}. Its versions: {labels}.")

    def definition(self, process: str, label: str, stamp: int | None = None) -> Definition:
        """The parsed diagram, which all cases of the version share.

        The process's `stamp`, if the caller has just read it, spares a query.
        """
        self._processes.settings(process, stamp)
        if definition := self._definitions.get((process, label)):
            return definition
        self.get(process, label)
        [(trusted, needed, edition)] = self._db.rows(
            "SELECT trusted, needs_trust, edition FROM versions WHERE process = ? AND label = ?",
            (process, label),
        )
        # Reading runs no script, so every node can show every case.
        full_python = bool(needed or (self._trust_scripts and trusted != 0))
        files = self._files(process, label)
        parsed = parse(files, process=process, trusted=full_python, stored=True, edition=edition)
        if not self._trust_scripts and trusted:
            parsed = dataclasses.replace(parsed, runs_here="never" if needed else "restricted")
        if (process, label) in self._uncommitted:  # its deployment may yet be undone
            self._db.after_commit(lambda: self._definitions.setdefault((process, label), parsed))
            return parsed
        return self._definitions.setdefault((process, label), parsed)

    def elements(self, process: str) -> list[Element]:
        """Those of all its versions."""
        definitions = (self.definition(process, each.label) for each in self.list(process))
        return [element for each in definitions for element in each.elements.values()]

    def diagram(self, process: str, label: str) -> bytes:
        """The BPMN file that holds the process."""
        definition = self.definition(process, label)
        return definition.files[definition.diagram]

    def _draft(
        self,
        files: dict[str, bytes],
        process: str | None,
        base: str | None,
        expect: str | None,
        by: str | None,
    ) -> Draft:
        others: Sequence[Definition] = ()
        edition = EDITION
        if replacements := Replacements.among(files):
            known = [each for each in self._processes.list() if _may_know(by, each.id)]
            active = [self.definition(each.id, each.active) for each in known if each.active]
            process = process or expect or replacements.only_user(active).process
            _require_role(by, process)
            if (base := base or self._processes.get(process).active) is None:
                raise Conflict(f"{process!r} has a history but no diagram. Deploy one first.")
            kept = self.definition(process, base)
            files, edition = replacements.applied_to(kept, base), kept.edition  # as is its diagram
            others = replacements.users(each for each in active if each.process != process)
        elif base is not None:
            raise InvalidInput("Only decision tables and forms without a diagram have a base.")
        elif expect and not process and expect in process_ids(files):
            process = expect
        definition = self._parse(files, process, edition, by)
        if expect not in (None, definition.process):
            raise OtherProcess(definition, str(expect))
        problems = list(definition.objections) if edition == EDITION else []
        _require_role(by, definition.process)
        for check in self._checks:
            try:
                check(definition)
            except InvalidInput as error:
                problems.append(Problem(str(error), definition.process, definition.diagram))
        if problems:
            raise InvalidModel(problems)
        advice = [text for adviser in self._advisers for text in adviser(definition)]
        notes = [Problem(text, definition.process, definition.diagram) for text in advice]
        definition = dataclasses.replace(definition, notes=definition.notes + notes)
        return Draft(definition, base, [each.process for each in others])

    def _made_by_earlier_release(
        self, files: dict[str, bytes], process: str | None, label: str | None, by: str | None
    ) -> tuple[str, Draft] | None:
        """A program may deploy its files at each start, also those that would now be refused."""
        sql = "SELECT label FROM versions WHERE process = ? AND edition < ? ORDER BY id DESC"
        for name in [process] if process else sorted(process_ids(files)):
            for known in self._db.column(sql, (name, EDITION)) if _may_know(by, name) else ():
                is_same = own_digest_of(self._files(name, known)) == own_digest_of(files)
                if is_same and label in (None, known):
                    return known, Draft(self.definition(name, known), None, [])
        return None

    def _routing(self, process: str) -> Routing:
        shared = [label for experiment in self._experiments for label in experiment(process)]
        return Routing(process, self._processes.settings(process).active, shared)

    def _outlook(self, before: Routing, label: str) -> Iterator[str]:
        routing = self._routing(before.process)
        if before.experiment and not routing.experiment:
            yield "The experiment has stopped."
        yield routing.sentence(label)
        if before.active:
            old, new = (self.definition(before.process, each) for each in (before.active, label))
            yield from lost_safeguards(before.active, old, new)
            if old.outdated and not new.outdated:
                yield (
                    f"{before.active} runs by the rules of an earlier release, and this version by "
                    "today's. The changelog says what differs."
                )
        if self._db.row("SELECT 1 FROM hooks WHERE kind = 'choose_version'"):
            yield "The application's choose_version hook may decide otherwise."

    def _other_active_files(
        self, process: str, by: str | None
    ) -> Sequence[tuple[Process, Sequence[str]]]:
        """The names of each other process's files."""
        rows = self._db.rows(
            """SELECT processes.id, name, active, files FROM processes
               JOIN versions ON process = processes.id AND label = active
               WHERE process != ? ORDER BY process""",
            (process,),
        )
        names = msgspec.msgpack.Decoder(dict[str, msgspec.Raw])
        return [
            (Process(*row), list(names.decode(files)))
            for *row, files in rows
            if _may_know(by, row[0])
        ]

    def _forget(self, process: str) -> None:
        for key in [key for key in list(self._definitions) if key[0] == process]:
            self._definitions.pop(key, None)

    def _parse(
        self, files: Mapping[str, bytes], process: str | None, edition: int, by: str | None
    ) -> Definition:
        def library(called: str) -> dict[str, bytes] | None:
            return self._active_files(called) if _may_know(by, called) else None

        trusted, catalogue = self._trust_scripts, _Catalogue(self, by)
        return parse(
            files,
            process=process,
            trusted=trusted,
            library=library,
            catalogue=catalogue,
            edition=edition,
        )

    def _active_files(self, process: str) -> dict[str, bytes] | None:
        label = self._db.value("SELECT active FROM processes WHERE id = ?", (process,))
        return self._files(process, label) if label else None

    def _files(self, process: str, label: str) -> dict[str, bytes]:
        packed = self._db.value(
            "SELECT files FROM versions WHERE process = ? AND label = ?", (process, label)
        )
        return msgspec.msgpack.decode(packed, type=dict[str, bytes])

    def _store(self, definition: Definition, label: str, digest: str, by: str | None) -> None:
        self._audit.record("deploy", by=by, process=definition.process, version=label)
        row = {
            "process": definition.process,
            "label": label,
            "digest": digest,
            "files": msgspec.msgpack.encode(dict(definition.files)),
            "deployed_at": to_micros(self._clock.now()),
            "deployed_by": by,
            "edition": definition.edition,
            "trusted": int(self._trust_scripts),
            "needs_trust": int(
                self._trust_scripts and needs_trust(definition.files, definition.process)
            ),
        }
        self._db.insert("versions", row)
        for name, catchers in definition.catchers().items():
            correlated = int(any(catchers))
            row = {"process": definition.process, "version": label, "correlated": correlated}
            self._db.insert("message_catchers", {"name": name, **row})
        key = (definition.process, label)
        self._uncommitted.add(key)
        self._db.after_commit(lambda: self._definitions.setdefault(key, definition))

    def _activate(self, definition: Definition, label: str, by: str | None) -> Sequence[str]:
        self._processes.set_active(definition.process, label, definition.name)
        self._audit.record("activate", by=by, process=definition.process, version=label)
        answers = [listener(definition, by) for listener in self._listeners]
        return [answer for answer in answers if answer and isinstance(answer, str)]

    def list(self, process: str) -> list[Version]:
        """Oldest first."""
        routing = self._routing(process)
        rows = self._db.rows(
            "SELECT label, deployed_at, deployed_by FROM versions WHERE process = ? ORDER BY id",
            (process,),
        )
        return [
            Version(
                process,
                label,
                label == routing.active,
                from_micros(at),
                by,
                [],
                routing.new_cases(label),
            )
            for label, at, by in rows
        ]


@dataclass
class _Catalogue:
    """The deployed processes, as far as the one who deploys may know them."""

    _versions: Versions
    _by: str | None

    def processes(self) -> Sequence[str]:
        known = self._versions._processes.list()
        return [each.id for each in known if each.active and _may_know(self._by, each.id)]

    def versions(self, process: str) -> Sequence[str]:
        return (
            [each.label for each in self._versions.list(process)]
            if process in self.processes()
            else []
        )

    def files(self, process: str, label: str) -> Mapping[str, bytes]:
        return self._versions._files(process, label)


def _label_for(digest: str, digests: Mapping[str, str], active: str | None) -> str:
    """That of the version that these files made, or else a new one."""
    if same := [label for label, known in digests.items() if known == digest]:
        return active if active in same else same[0]
    number = len(digests) + 1
    while f"v{number}" in digests:
        number += 1
    return f"v{number}"


def _may_know(by: str | None, process: str) -> bool:
    user = acting_user(by)
    return user is None or user.has_process(process)


def _require_role(by: str | None, process: str) -> None:
    if not _may_know(by, process):
        raise Forbidden(f"{by} has no role in {process!r}.")
