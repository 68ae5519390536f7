"""Random models, and a token game that plays them without any of the engine's code.

For more models: python -m tests.spiff.token_game 1000
"""

import random
import sys
from collections import Counter, defaultdict

from tests.spiff import support

FLAGS = ["a", "b", "c"]
BLOCKS = ["sequence", "parallel", "loop"] * 2 + ["choice", "implicit", "inclusive", "subprocess"]


class Model:
    """Nested blocks, kept both as BPMN and as a plain graph for the game."""

    def __init__(self, rng):
        self.rng = rng
        self.kinds = {"s": "pass", "e": "pass"}
        self.arcs = defaultdict(list)  # by source: (target, test of the variables or None)
        self.partner = {}  # an inclusive split's join
        self.counters = []
        self.xml = []
        first, last = self.block(rng.randint(3, 4))
        self.connect("s", first)
        self.connect(last, "e")
        rng.shuffle(self.xml)

    def add(self, kind, tag=None):
        name = f"n{len(self.kinds)}"
        self.kinds[name] = kind
        if tag:
            self.xml.append(support.node(tag, name))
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
            name = self.add("task", "userTask") if self.rng.random() < 0.85 else self.counter()
            return name, name
        return getattr(self, self.rng.choice(BLOCKS))(depth - 1)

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

    def subprocess(self, depth):
        """The game sees only what is inside; the entry and the exit stand for its border."""
        entry, leave = self.add("pass", "exclusiveGateway"), self.add("pass", "exclusiveGateway")
        outer, self.xml = self.xml, []
        start, end = self.add("pass", "startEvent"), self.add("pass", "endEvent")
        first, last = self.block(depth)
        self.connect(start, first)
        self.connect(last, end)
        name = f"sub{entry}"
        outer += [support.node("subProcess", name, *self.xml)]
        self.xml = [*outer, support.paths(f"{entry} {name} {leave}")]
        self.arcs[entry].append((start, None))
        self.arcs[end].append((leave, None))
        return entry, leave


class Game:
    def __init__(self, model, variables):
        self.model, self.variables = model, dict(variables)
        self.sources = defaultdict(list)
        for source, arcs in model.arcs.items():
            for target, _ in arcs:
                self.sources[target].append(source)
        self.open = []
        self.marking = Counter()  # tokens on the arcs into joins
        self.expected = {}  # how many tokens an inclusive join's split sent out
        self.leave("s")

    def complete(self, task, variables):
        self.open.remove(task)
        self.variables.update(variables)
        self.leave(task)

    def leave(self, name):
        work = [name]
        while work:
            source = work.pop()
            arcs = self.model.arcs.get(source, ())
            targets = [target for target, test in arcs if not test or test(self.variables)]
            if source in self.model.partner:
                self.expected[self.model.partner[source]] = len(targets)
            work += [target for target in targets if self.passes(source, target)]

    def passes(self, source, name):
        kind = self.model.kinds[name]
        if kind == "task":
            self.open.append(name)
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


def play(seed):
    """Plays one model on both sides, in random order. Returns the number of steps."""
    rng = random.Random(seed)
    model = Model(rng)
    variables = {flag: rng.randrange(3) for flag in FLAGS} | dict.fromkeys(model.counters, 0)
    game, case = Game(model, variables), support.run(*model.xml, **variables)
    steps = 0
    while True:
        assert case.open == sorted(game.open), f"seed {seed}, step {steps}"
        assert case.variables == game.variables, f"seed {seed}, step {steps}"
        if not game.open:
            assert case.ended
            return steps
        steps += 1
        task = rng.choice(game.open)
        written = {rng.choice(FLAGS): rng.randrange(3), f"by_{task}": steps}
        game.complete(task, written)
        case.do(task, **written)
        if rng.random() < 0.1:
            case.migrate(case.execution.definition)


if __name__ == "__main__":
    count = int(sys.argv[1])
    print(f"{count} models and {sum(map(play, range(1000, 1000 + count)))} steps agree.")
