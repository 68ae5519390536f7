"""Activities that repeat. The loop's token holds the boundary events and each live round."""

import re
from collections import ChainMap
from typing import Any, NamedTuple

from SpiffWorkflow.bpmn.util.event import BpmnEvent
from SpiffWorkflow.util.task import TaskState

from engine_ext.core import values
from engine_ext.core.expressions import Expression
from engine_ext.spiff.specs.base import Node
from engine_ext.spiff.specs.mappings import Value
from engine_ext.spiff.tokens import Failure, Token, Variables

MAX_ITEMS = 10_000
COUNTER = "loopCounter"


class Loop(Node):
    activity: Node
    first_count = 1  # Camunda 7 counts from 0


class StandardLoop(Loop):
    condition: Expression | None = None
    maximum: int | None = None
    test_before = False

    def begin(self, token: Token) -> bool:
        if self.maximum == 0 or (self.test_before and not self._goes_on(token, 0)):
            return True
        token._set_state(TaskState.STARTED)
        self._start_round(token, 0)
        return False

    def pass_on(self, loop: Token, done: Token) -> None:
        rounds = loop.internal_data["rounds"]
        again = self._goes_on(loop, rounds)
        done.cancel()
        if again:
            self._start_round(loop, rounds)
        else:
            loop.workflow.finish(loop)

    def _start_round(self, loop: Token, rounds: int) -> None:
        loop.internal_data["rounds"] = rounds + 1
        loop.keep({COUNTER: rounds + 1})
        loop.workflow.spawn(self.activity, loop)

    def _goes_on(self, loop: Token, rounds: int) -> bool:
        if self.maximum is not None and rounds >= self.maximum:
            return False
        loop.keep({COUNTER: rounds})
        return not self.condition or loop.workflow.script_engine.holds(loop, self.condition)


class Announcement(NamedTuple):
    """An event that a multi-instance activity throws as an item completes: BPMN's `behavior`."""

    event_definition: Any
    condition: Expression | None = None
    first_only: bool = False


class MultiInstance(Loop):
    sequential = False
    collection: Value | None = None
    cardinality: Value | None = None
    item_variable: str | None = None
    result: Value | None = None  # of one item
    results_variable: str | None = None
    completion: Expression | None = None
    index_variable: str | None = None  # Flowable's second name for the counter
    shows_counts = False  # the items read nrOfInstances and its kin
    announcements: tuple[Announcement, ...] = ()

    def begin(self, token: Token) -> bool:
        items, memory = self._items(token), token.internal_data
        # Kept as text, which costs little to load and store again at each step.
        texts = [token.to_text(self._given(index, item)) for index, item in enumerate(items)]
        memory.update(count=len(items), done=0)
        if self.results_variable:
            memory["results"] = [""] * len(items)
        if not items:
            return True
        token._set_state(TaskState.STARTED)
        if self.sequential:
            texts, memory["queued"] = texts[:1], texts[:0:-1]
        if self.shows_counts:
            token.keep(self._counts(token, 0))
        # Each runs on to its first wait before the next begins, so that none sees half of a change.
        items = [self._item(token, index, text) for index, text in enumerate(texts)]
        token.workflow.postponed += reversed(items)
        return False

    def _items(self, token: Token) -> list[Any]:
        source = self.collection or self.cardinality
        assert source is not None
        found = token.workflow.script_engine.demand(token, source)
        if isinstance(found, dict):
            if self.results_variable:
                token.internal_data["keys"] = list(found)
            found = list(found.values())
        elif not self.collection and not isinstance(found, list):
            if not (whole := re.fullmatch(r"(\d{1,18})(\.0*)?", str(found))):
                raise Failure(f"The number of items must be a whole number, not {found!r:.60}.")
            found = list(range(min(int(whole[1]), MAX_ITEMS + 1)))
        if not isinstance(found, list):
            raise Failure(f"The items must be a list, not {found!r:.60}.")
        if len(found) > MAX_ITEMS:
            raise Failure(f"A multi-instance activity takes at most {MAX_ITEMS:,} items.")
        return found

    def _given(self, index: int, item: Any) -> Variables:
        given = {COUNTER: index + self.first_count}
        if self.index_variable:
            given[self.index_variable] = given[COUNTER]
        return given | {self.item_variable: item} if self.item_variable else given

    def _item(self, loop: Token, index: int, text: str) -> Token:
        item = Token(loop.workflow, self.activity, loop, TaskState.FUTURE, loop.workflow.issue())
        item.data, item.data_text = values.loads(text), text
        item.internal_data["index"] = index
        return item

    def pass_on(self, loop: Token, done: Token) -> None:
        memory, engine = loop.internal_data, loop.workflow.script_engine
        finished = memory["done"] + 1
        if self.result and "results" in memory:
            result = done.to_text({"result": engine.evaluate(done, self.result)})
            memory["results"][done.internal_data["index"]] = result
        enough = self.completion and self._holds(self.completion, done, finished)
        for event in self._announced(done, finished):
            loop.workflow.catch(event)
            if done.id not in loop.workflow.tasks:  # a boundary event has interrupted them all
                return
        memory["done"] = finished
        done.cancel()
        if enough or finished == memory["count"]:
            for token in loop.children:
                token.cancel()
            loop.workflow.finish(loop)
            return
        if memory.get("queued"):
            loop.workflow.queue.append(self._item(loop, finished, memory["queued"].pop()))
        if self.shows_counts:
            loop.keep(self._counts(loop, finished))

    def _announced(self, done: Token, finished: int) -> list[BpmnEvent]:
        return [
            BpmnEvent(each.event_definition, {}, target=done)
            for each in self.announcements
            if (finished == 1 or not each.first_only)
            and (not each.condition or self._holds(each.condition, done, finished))
        ]

    def _holds(self, condition: Expression, done: Token, finished: int) -> bool:
        scope = ChainMap(self._counts(done.parent, finished), dict(done.variables))
        return bool(
            done.workflow.script_engine.call(lambda _, now: condition.test(scope, now), done)
        )

    def _counts(self, loop: Token, finished: int) -> Variables:
        count = loop.internal_data["count"]
        active = count - finished - len(loop.internal_data.get("queued", ()))
        numbers = {"": count, "Completed": finished, "Active": active, "Terminated": 0}
        return {
            f"{prefix}{name}Instances": number
            for prefix in ("nrOf", "numberOf")
            for name, number in numbers.items()
        }

    def deliver_outputs(self, token: Token) -> None:
        if self.results_variable and "results" in token.internal_data:
            texts, keys = token.internal_data["results"], token.internal_data.get("keys")
            results = [values.loads(text)["result"] if text else None for text in texts]
            collected = results if keys is None else dict(zip(keys, results, strict=True))
            token.export(token.storable({self.results_variable: collected}))
            del token.internal_data["results"]
        super().deliver_outputs(token)
