"""The engine: opens the database and plugs the features into the runtime."""

import os
from typing import Self

from engine_ext.adaptation.actions import ActionRunner
from engine_ext.adaptation.alarms import AlarmStore
from engine_ext.adaptation.attached import AttachedAdaptations
from engine_ext.adaptation.replays import OfficeReplays
from engine_ext.adaptation.service import Adaptations
from engine_ext.analysis.live.challengers import Challengers
from engine_ext.analysis.live.jobs import AnalysisJobs
from engine_ext.analysis.live.reading import HistoryReader
from engine_ext.analysis.live.service import Analyses
from engine_ext.attaching.enrolling import Enrolment
from engine_ext.attaching.recording import Recorder
from engine_ext.attaching.service import Attachments
from engine_ext.core.clock import Clock, SystemClock
from engine_ext.db import Durability, open_database
from engine_ext.history.eraser import Eraser
from engine_ext.history.erasure import Erasure
from engine_ext.history.exports import Exports
from engine_ext.history.followers import Followers
from engine_ext.history.import_drafts import Drafts
from engine_ext.history.import_jobs import ImportJobs
from engine_ext.history.import_undo import Undoing
from engine_ext.history.imports import Imports
from engine_ext.history.log import History
from engine_ext.history.metrics import Metrics
from engine_ext.mining.live.service import Mining
from engine_ext.ppis.service import Ppis
from engine_ext.prediction.live.backlog import Backlog
from engine_ext.prediction.live.forecasts import Forecasts
from engine_ext.prediction.live.present import PresentRisks
from engine_ext.prediction.live.registry import Registry
from engine_ext.prediction.live.scoring import Scoring
from engine_ext.prediction.live.service import Models
from engine_ext.prediction.live.tracking import Tracking
from engine_ext.prediction.live.training_jobs import TrainingJobs
from engine_ext.routing.live.dispatch import Dispatcher
from engine_ext.routing.live.service import Experiments
from engine_ext.runtime.attached_cases import AttachedCases
from engine_ext.runtime.calendars import Calendars
from engine_ext.runtime.case_store import CaseStore
from engine_ext.runtime.cases import Cases
from engine_ext.runtime.courier import Courier
from engine_ext.runtime.deadlines import Deadlines
from engine_ext.runtime.erased_keys import ErasedKeys
from engine_ext.runtime.external_cases import ExternalCases
from engine_ext.runtime.hook_register import HookRegister
from engine_ext.runtime.hooks import Hooks
from engine_ext.runtime.mailbox import Mailbox
from engine_ext.runtime.message_erasure import MessageErasure
from engine_ext.runtime.messages import Messages
from engine_ext.runtime.migration import CaseMigration
from engine_ext.runtime.move_jobs import MoveJobs
from engine_ext.runtime.posting import Posting
from engine_ext.runtime.processes import Processes
from engine_ext.runtime.repair import Repairs
from engine_ext.runtime.senders import Senders
from engine_ext.runtime.services import Services
from engine_ext.runtime.step import StepContext
from engine_ext.runtime.step_times import StepTimes
from engine_ext.runtime.tasks import Tasks
from engine_ext.runtime.teams import Teams
from engine_ext.runtime.timers import Timers
from engine_ext.runtime.triggers import Triggers
from engine_ext.runtime.versions import Versions
from engine_ext.runtime.waits import WaitStore
from engine_ext.runtime.workload import Workload
from engine_ext.work.audit import Audit
from engine_ext.work.bulk import BulkJobs
from engine_ext.work.incidents import Incidents
from engine_ext.work.jobs import Jobs
from engine_ext.work.watchdog import Watchdog
from engine_ext.work.worker import PATIENCE, Worker


class Engine:
    """Safe to share between threads. Several processes may open the same database.

    `database` is a SQLite file, ":memory:" or a postgresql:// URL. A call that has returned
    survives a crash, and at `durability="full"` a power cut too. With `trust_scripts`, diagrams
    may run any Python.
    """

    def __init__(
        self,
        database: str | os.PathLike[str],
        *,
        clock: Clock | None = None,
        durability: Durability = "full",
        trust_scripts: bool = False,
    ) -> None:
        db = self.db = open_database(database, durability)
        clock = self.clock = clock or SystemClock()
        audit = self.audit = Audit(db, clock)
        incidents = self.incidents = Incidents(db, clock, audit)
        watchdog = Watchdog(db, clock, incidents)
        worker = self._worker = Worker(watchdog)
        jobs = self.jobs = Jobs(db, clock, incidents, watchdog)
        bulk = self.bulk = BulkJobs(db, clock, jobs, audit, worker.stopping)

        # What is running.
        hooks = self.hooks = Hooks()
        log = self.log = History(db)
        processes = self.processes = Processes(db)
        versions = self.versions = Versions(db, clock, processes, audit, trust_scripts)
        calendars = self.calendars = Calendars(db, clock, processes, versions, audit)
        mailbox, waits = Mailbox(db, clock, incidents, audit), WaitStore(db, incidents)
        register = HookRegister(db, processes, incidents)
        context = StepContext(
            db, clock, versions, hooks, register, log, waits, jobs, incidents, audit
        )
        self._step_times = StepTimes(db)
        store = CaseStore(context, processes, mailbox, self._step_times)
        teams = self.teams = Teams(db, processes, versions, audit)
        cases = self.cases = Cases(db, clock, processes, versions, hooks, store, teams, incidents)
        tasks = self.tasks = Tasks(db, clock, store, mailbox, teams)
        self.services = Services(db, clock, versions, tasks, teams, incidents, watchdog)
        timers = Timers(db, clock, versions, store, incidents, watchdog)
        triggers = Triggers(db, clock, versions, calendars, cases, store, jobs, watchdog)
        courier = Courier(db, clock, versions, store, cases, triggers, mailbox, incidents)
        senders = Senders(db, versions, teams, triggers, mailbox.addresses)
        messages = self.messages = Messages(
            db, clock, processes, cases, mailbox, courier, senders, jobs
        )
        migration = CaseMigration(db, versions, store)
        self.move_jobs = MoveJobs(db, bulk, migration)
        self.repairs = Repairs(store)
        self.deadlines = Deadlines(db, processes, versions, calendars, store, jobs, audit)
        external = ExternalCases(db, clock, processes, log, store, jobs, audit)
        erased, attached = ErasedKeys(db), AttachedCases(db, log)
        self.posting = Posting(db, clock, processes, store, external, erased)

        # What has happened.
        followers = self.followers = Followers(db, log, hooks, incidents, watchdog)
        mail = MessageErasure(db, versions, mailbox)
        eraser = Eraser(db, clock, processes, mail, erased, followers, incidents, watchdog)
        drafts = Drafts(db, clock, processes, log, external, followers)
        erasure = self.erasure = Erasure(
            db, clock, processes, log, mail, followers, eraser, drafts, jobs, audit
        )
        undoing = Undoing(db, clock, log, external, followers, eraser)
        self.imports = Imports(
            db, processes, versions, log, external, erased, drafts, undoing, eraser, audit
        )
        self.import_jobs = ImportJobs(bulk, self.imports)
        erasure.after_erasing(bulk.forget)
        self.exports = Exports(db, processes, cases, self.deadlines, log, audit)
        self.metrics = Metrics(
            clock, processes, Workload(db), incidents, followers, self._step_times
        )

        # What is learned from it.
        ppis = self.ppis = Ppis(
            db, processes, versions, calendars, store, log, hooks, erasure, jobs, audit
        )
        dispatcher = Dispatcher(db, clock, processes, versions, store, cases, external, hooks)
        self.experiments = Experiments(
            db, clock, processes, versions, log, followers, erasure, jobs, audit, ppis, dispatcher
        )
        enrolment = Enrolment(
            db,
            clock,
            processes,
            versions,
            store,
            log,
            external,
            attached,
            erased,
            incidents,
            dispatcher,
        )
        recorder = Recorder(db, versions, store, log, hooks, external, attached, followers)
        self.attachments = Attachments(clock, versions, attached, enrolment, recorder, incidents)
        registry = Registry(db, clock, processes, audit)
        forecasts = Forecasts(db)
        scoring = Scoring(db, hooks, registry, forecasts)
        backlog = Backlog(db, clock, log, jobs, registry, scoring, forecasts, worker.stopping)
        present = PresentRisks(clock, log, registry, forecasts)
        tracking = Tracking(
            db, clock, log, hooks, erasure, jobs, incidents, registry, forecasts, backlog
        )
        training = TrainingJobs(
            db, clock, processes, log, jobs, incidents, audit, registry, tracking, worker.stopping
        )
        erasure.after_erasing(training.store.erase_failures)
        self.models = Models(
            db, processes, log, audit, ppis, registry, scoring, backlog, present, tracking, training
        )
        prediction = registry, scoring, backlog, forecasts, tracking, training
        alarms = AlarmStore(db, clock, log, present)
        erasure.before_erasing(alarms.keep_totals)
        adapting = AttachedAdaptations(versions, hooks, triggers, attached, alarms)
        moves = cases, tasks, messages, triggers, migration
        actions = ActionRunner(db, clock, store, *moves, jobs, incidents, alarms, adapting)
        replays = OfficeReplays(db, clock, calendars, log, erasure, jobs, registry, alarms)
        running = processes, versions, store, external, log, jobs, audit
        self.adaptations = Adaptations(
            db, clock, *running, *prediction, alarms, actions, replays, adapting
        )
        self.mining = Mining(db, processes, versions, log, followers, erasure, audit)
        reader = HistoryReader(processes, versions, log, calendars, self.imports, ppis)
        answering = AnalysisJobs(
            db, clock, processes, log, erasure, jobs, audit, reader, worker.stopping
        )
        challengers = Challengers(db, processes, versions, ppis, self.experiments)
        self.analysis = Analyses(processes, reader, answering, challengers)

        register.record_from_now(hooks)
        worker.add_lane(timers.run_due)
        worker.add_lane(courier.run_due)
        worker.add_lane(self.services.run_due, threads=32)
        worker.add_lane(jobs.run_due)
        worker.add_lane(jobs.run_leased, threads=32)
        worker.add_lane(self.imports.run_due)
        worker.add_lane(self.attachments.run_due)
        worker.add_lane(followers.run_due)
        worker.add_lane(erasure.run_due)

        # The everyday calls, one name away.
        self.deploy = versions.deploy
        self.activate = versions.activate
        self.start = cases.start
        self.complete = tasks.complete
        self.attach = self.attachments.attach
        self.instance = cases.get
        self.history = log.history
        self.migrate = migration.migrate
        self.run_due = worker.run_due
        self.start_worker = worker.start
        self.health = worker.health

    def close(self, patience: float | None = PATIENCE) -> None:
        """Gives the work in hand so many seconds to finish. What is cut off runs again later."""
        self._worker.stop(patience)
        self.attachments.run_due()
        self._step_times.save()
        self.db.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
