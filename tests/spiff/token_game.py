"""Random models, and a token game that plays them without any of the engine's code.

For more models: python -m tests.spiff.token_game 1000
"""

import random
import sys
from collections import Counter, defaultdict
from itertools import count

from tests.spiff import support

COMPENSATE, CANCEL = support.event("compensate"), support.event("cancel")
FLAGS = ["a", "b", "c"]
BLOCKS = ["sequence", "parallel", "loop"] * 2 + ["choice", "implicit", "inclusive", "subprocess"]
EVENT_BLOCKS = ["compensation", "compensation", "transaction", "waiting", "guarded", "subprocess"]


class Model:
    """Nested blocks, kept both as BPMN and as a plain graph for the game."""

    def __init__(self, rng, blocks=BLOCKS):
        self.rng, self.blocks = rng, blocks
        self.scope = ()  # the subprocesses that are being drawn, outermost first
        self.scopes = {"s": (), "e": ()}  # by node
        self.entered, self.left = {}, {}  # subprocesses, by their start and their end event
        self.handlers = {}  # by the task that they undo
        self.undoes = {}  # by throw: the one activity, or None for all
        self.cancel_boundary = {}  # by transaction
        self.tests = {}  # by conditional event
        self.watchers = defaultdict(list)  # by activity: (event, whether it interrupts)
        self.kinds = {"s": "pass", "e": "pass"}
        self.arcs = defaultdict(list)  # by source: (target, test of the variables or None)
        self.partner = {}  # an inclusive split's join
        self.counters = []
        self.xml = []
        first, last = self.block(rng.randint(3, 4))
        self.connect("s", first)
        self.connect(last, "e")
        if "guarded" in blocks:
            self.event_subprocess()
        rng.shuffle(self.xml)

    def add(self, kind, tag=None, *inner, **attributes):
        name = f"n{len(self.kinds)}"
        self.kinds[name], self.scopes[name] = kind, self.scope
        if tag:
            self.xml.append(support.node(tag, name, *inner, **attributes))
        return name

    def connect(self, source, target, text=None, test=None):
        self.arcs[source].append((target, test))
        self.xml.append(support.flow(source, target, text))

    def counter(self):
        name = self.add("count")
        self.counters.append(name)
        self.xml.append(support.script(name, f"{name} = {name} + 1"))
        return name

    def block(self, depth):
        if depth == 0 or self.rng.random() < 0.05:
            name = self.task() if self.rng.random() < 0.85 else self.counter()
            return name, name
        return getattr(self, self.rng.choice(self.blocks))(depth - 1)

    def task(self):
        name = self.add("task", "userTask")
        if "compensation" in self.blocks and self.rng.random() < 0.6:
            handler = self.handlers[name] = self.add("task", "userTask", isForCompensation="true")
            event = self.add("pass", "boundaryEvent", COMPENSATE, attachedToRef=name)
            self.xml.append(
                support.node("association", f"to{handler}", sourceRef=event, targetRef=handler)
            )
        return name

    def sequence(self, depth):
        (first, middle), (then, last) = self.block(depth), self.block(depth)
        self.connect(middle, then)
        return first, last

    def between(self, split, join, depth, conditions):
        empty = self.rng.randrange(len(conditions) * 3)
        for index, condition in enumerate(conditions):
            if index == empty:
                self.connect(split, join, *condition)
            else:
                first, last = self.block(depth)
                self.connect(split, first, *condition)
                self.connect(last, join)
        return split, join

    def condition(self, text, test):
        """The same comparison in any of the three languages."""
        feel = "= " + text.replace("==", "=")
        return self.rng.choice([text, f"${{{text}}}", feel]), test

    def equals(self, flag, value):
        return self.condition(f"{flag} == {value}", lambda variables: variables[flag] == value)

    def choice(self, depth):
        flag = self.rng.choice(FLAGS)
        gateways = self.add("split", "exclusiveGateway"), self.add("pass", "exclusiveGateway")
        return self.between(*gateways, depth, [self.equals(flag, value) for value in range(3)])

    def parallel(self, depth, split="parallelGateway"):
        fork = self.add("pass" if split == "parallelGateway" else "task", split)
        join = self.add("all", "parallelGateway")
        return self.between(fork, join, depth, [()] * self.rng.randint(2, 3))

    def implicit(self, depth):
        return self.parallel(depth, "userTask")

    def inclusive(self, depth):
        split, join = self.add("split", "inclusiveGateway"), self.add("some", "inclusiveGateway")
        self.partner[split] = join
        one, other = self.rng.sample(FLAGS, 2)
        conditions = [
            self.equals(one, 0),
            self.condition(f"{one} > 0", lambda variables: variables[one] > 0),
            self.condition(f"{other} > 0", lambda variables: variables[other] > 0),
        ]
        return self.between(split, join, depth, conditions)

    def loop(self, depth):
        merge, count = self.add("pass", "exclusiveGateway"), self.counter()
        first, last = self.block(depth)
        split, out = self.add("split", "exclusiveGateway"), self.add("pass", "exclusiveGateway")
        rounds = self.rng.randint(2, 3)
        self.connect(merge, first)
        self.connect(last, count)
        self.connect(count, split)
        self.connect(split, merge, f"{count} % {rounds} != 0", lambda v: v[count] % rounds != 0)
        self.connect(split, out, f"{count} % {rounds} == 0", lambda v: v[count] % rounds == 0)
        return merge, out

    def subprocess(self, depth, tag="subProcess", inside=None):
        """The game sees only what is inside; the entry and the exit stand for its border."""
        entry, leave = self.add("pass", "exclusiveGateway"), self.add("pass", "exclusiveGateway")
        name = f"sub{entry}"
        outer, self.xml, self.scope = self.xml, [], (*self.scope, name)
        start, end = self.add("pass", "startEvent"), self.add("pass", "endEvent")
        first, last = (inside or self.block)(depth)
        self.connect(start, first)
        self.connect(last, end)
        outer += [support.node(tag, name, *self.xml)]
        self.xml, self.scope = [*outer, support.paths(f"{entry} {name} {leave}")], self.scope[:-1]
        self.arcs[entry].append((start, None))
        self.arcs[end].append((leave, None))
        self.entered[start] = self.left[end] = name
        return entry, leave

    # BPMN leaves open which of two paths moves first. So in these blocks a task stands before each
    # throw and after each catch.

    def compensation(self, depth):
        (first, last), task = self.block(depth), self.task()
        own = [*self.handlers, *(f"sub{n}" for n in self.kinds if f"sub{n}" in self.left.values())]
        own = [name for name in own if self.scopes[name.removeprefix("sub")] == self.scope]
        activity = self.rng.choice(own) if own and self.rng.random() < 0.3 else None
        definition = COMPENSATE.replace("/>", f' activityRef="{activity or ""}"/>')
        throw = self.add("throw", "intermediateThrowEvent", definition)
        self.undoes[throw] = activity
        self.connect(last, task)
        self.connect(task, throw)
        return first, throw

    def transaction(self, depth):
        def inside(depth):
            fork, join = self.add("pass", "parallelGateway"), self.add("all", "parallelGateway")
            task, split = self.task(), self.add("split", "exclusiveGateway")
            flag = self.rng.choice(FLAGS)
            self.between(fork, join, depth, [()])
            self.connect(fork, task)
            self.connect(task, split)
            self.connect(split, self.add("cancel", "endEvent", CANCEL), *self.equals(flag, 0))
            self.connect(split, join, f"{flag} > 0", lambda variables: variables[flag] > 0)
            return fork, join

        entry, leave = self.subprocess(depth, "transaction", inside)
        event = self.add("pass", "boundaryEvent", CANCEL, attachedToRef=f"sub{entry}")
        self.cancel_boundary[f"sub{entry}"] = event
        self.connect(self.then_task(event), leave)
        return entry, leave

    def then_task(self, event):
        self.connect(event, task := self.task())
        return task

    def conditional(self, kind, tag, **attributes):
        text, test = self.equals(self.rng.choice(FLAGS), self.rng.randrange(3))
        inner = support.node("conditionalEventDefinition", "if", f"<condition>{text}</condition>")
        name = self.add(kind, tag, inner, **attributes)
        self.tests[name] = test
        return name

    def waiting(self, depth):
        first, last = self.block(depth)
        self.connect(last, event := self.conditional("condition", "intermediateCatchEvent"))
        return first, self.then_task(event)

    def guarded(self, depth):
        """A task or a subprocess with a conditional boundary event."""
        if self.rng.random() < 0.5:
            first, last = self.subprocess(depth)
            activity = f"sub{first}"
        else:
            activity, last = self.task(), self.add("pass", "exclusiveGateway")
            self.connect(first := activity, last)
        interrupts = bool(self.scope) or self.rng.random() < 0.5
        settings = {"attachedToRef": activity, "cancelActivity": str(interrupts).lower()}
        event = self.conditional("pass", "boundaryEvent", **settings)
        self.watchers[activity].append((event, interrupts))
        task = self.then_task(event)
        if interrupts:
            self.connect(task, last)
        return first, last

    def event_subprocess(self):
        outer, self.xml = self.xml, []
        start = self.conditional("pass", "startEvent", isInterrupting="false")
        self.connect(start, self.add("task", "userTask"))
        self.watchers["case"].append((start, False))
        self.xml = [
            *outer,
            support.node("subProcess", "beside", *self.xml, triggeredByEvent="true"),
        ]


class Game:
    def __init__(self, model, variables):
        self.model, self.variables = model, dict(variables)
        self.sources = defaultdict(list)
        for source, arcs in model.arcs.items():
            for target, _ in arcs:
                self.sources[target].append(source)
        self.open = []  # tasks
        self.waiting = []  # intermediate conditional events
        self.armed = {}  # by event on an activity or the case: (activity, interrupts, was true)
        self.done = defaultdict(list)  # by scope: (times from the outside in, activity, handler)
        self.undoing = {}  # by throw or cancel end: such entries, the one at work last
        self.time = count()
        self.marking = Counter()  # tokens on the arcs into joins
        self.expected = {}  # how many tokens an inclusive join's split sent out
        self.work = ["s"]  # the nodes that a token is about to leave
        self.arm("case")
        self.run()

    @property
    def shown(self):
        return sorted([*self.open, *self.waiting, *self.armed])

    def complete(self, task, variables):
        self.open.remove(task)
        self.disarm(task)
        if handler := self.model.handlers.get(task):
            self.done[self.model.scopes[task]].append(((next(self.time),), task, handler))
        self.work.append(task)
        self.write(variables)

    def write(self, variables):
        self.variables.update(variables)
        for event in sorted(self.armed, key=lambda event: len(self.model.scopes[event])):
            if event in self.armed:
                self.check(event)
        for event in [each for each in self.waiting if self.model.tests[each](self.variables)]:
            self.waiting.remove(event)
            self.work.append(event)
        self.run()

    def arm(self, activity):
        """Returns whether the activity is still alive."""
        for event, interrupts in self.model.watchers[activity]:
            self.armed[event] = activity, interrupts, False
            self.check(event)
            if event not in self.armed:
                return False
        return True

    def disarm(self, activity):
        self.armed = {event: how for event, how in self.armed.items() if how[0] != activity}

    def check(self, event):
        activity, interrupts, was_true = self.armed[event]
        is_true = self.model.tests[event](self.variables)
        self.armed[event] = activity, interrupts, is_true
        if is_true and not was_true:
            if interrupts:
                self.clear(activity)
                self.disarm(activity)
            self.work.append(event)

    def clear(self, activity):
        def stays(name):
            return name != activity and activity not in self.model.scopes[name]

        self.open, self.waiting, self.work = (
            list(filter(stays, names)) for names in (self.open, self.waiting, self.work)
        )
        self.armed = {event: how for event, how in self.armed.items() if stays(event)}
        self.undoing = {throw: left for throw, left in self.undoing.items() if stays(throw)}
        self.marking = Counter({arc: n for arc, n in self.marking.items() if stays(arc[1])})
        for scope in [scope for scope in self.done if activity in scope]:
            del self.done[scope]

    def run(self):
        while self.work:
            source = self.work.pop()
            if source in self.model.handlers.values():
                self.handler_done(source)
            elif source in self.model.left:
                self.close(self.model.scopes[source])
            arcs = self.model.arcs.get(source, ())
            targets = [target for target, test in arcs if not test or test(self.variables)]
            if source in self.model.partner:
                self.expected[self.model.partner[source]] = len(targets)
            for target in targets:
                if self.passes(source, target):
                    self.work.append(target)

    def close(self, scope):
        self.disarm(scope[-1])
        now = next(self.time)
        inner = self.done.pop(scope, ())
        self.done[scope[:-1]] += [
            ((now, *times), scope[-1], handler) for times, _, handler in inner
        ]

    def passes(self, source, name):
        kind = self.model.kinds[name]
        if name in self.model.entered:
            return self.arm(self.model.entered[name])
        if kind == "task":
            self.open.append(name)
            self.arm(name)
            return False
        if kind == "condition" and not self.model.tests[name](self.variables):
            self.waiting.append(name)
            return False
        if kind in ("throw", "cancel"):
            self.compensate(name)
            return False
        if kind == "count":
            self.variables[name] += 1
        if kind in ("all", "some"):
            self.marking[source, name] += 1
            marked = [other for other in self.sources[name] if self.marking[other, name]]
            if len(marked) < self.expected.get(name, len(self.sources[name])):
                return False
            self.marking.subtract((other, name) for other in marked)
        return True

    def compensate(self, throw):
        scope, only = self.model.scopes[throw], self.model.undoes.get(throw)
        taken = [entry for entry in self.done[scope] if only in (None, entry[1])]
        self.done[scope] = [entry for entry in self.done[scope] if entry not in taken]
        if self.model.kinds[throw] == "cancel":
            for other, left in self.undoing.items():
                taken += left if self.model.scopes[other] == scope else []
            self.clear(scope[-1])
        self.undoing[throw] = sorted(taken)
        self.undo_next(throw)

    def undo_next(self, throw):
        if self.undoing[throw]:
            self.open.append(self.undoing[throw][-1][2])
            return
        del self.undoing[throw]
        if self.model.kinds[throw] == "cancel":
            throw = self.model.cancel_boundary[self.model.scopes[throw][-1]]
        self.work.append(throw)

    def handler_done(self, handler):
        [throw] = [throw for throw, left in self.undoing.items() if left[-1][2] == handler]
        self.undoing[throw].pop()
        self.undo_next(throw)

    @property
    def is_over(self):
        return not (self.open or self.waiting)


def play(seed, blocks=BLOCKS):
    """Plays one model on both sides, in random order. Returns the number of steps."""
    rng = random.Random(seed)
    model = Model(rng, blocks)
    variables = {flag: rng.randrange(3) for flag in FLAGS} | dict.fromkeys(model.counters, 0)
    game, case = Game(model, variables), support.run(*model.xml, **variables)
    step = 0
    while True:
        assert case.open == ([] if game.is_over else game.shown), f"seed {seed}, step {step}"
        assert case.variables == game.variables, f"seed {seed}, step {step}"
        if game.is_over:
            assert case.ended
            return step
        step += 1
        written = {rng.choice(FLAGS): rng.randrange(3)}
        if not game.open or rng.random() < 0.1:
            game.write(written)
            case.execution.edit(written)
            case.keep(case.execution)
        else:
            task = rng.choice(game.open)
            written[f"by_{task}"] = step
            game.complete(task, written)
            case.do(task, **written)
        if rng.random() < 0.1:
            case.migrate(case.execution.definition)


def play_with_events(seed):
    return play(seed, BLOCKS + EVENT_BLOCKS * 2)


if __name__ == "__main__":
    seeds = range(1000, 1000 + int(sys.argv[1]))
    for kind, player in (("plain", play), ("with events", play_with_events)):
        print(f"{len(seeds)} models {kind} and {sum(map(player, seeds))} steps agree.")
