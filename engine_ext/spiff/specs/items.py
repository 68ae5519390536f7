"""Where the writes of a multi-instance activity's item end up."""

from dataclasses import dataclass
from typing import Literal

from engine_ext.spiff.tokens import Token, Variables


@dataclass(frozen=True, slots=True)
class ItemRule:
    """Which of an item's writes stay with it, and which go outward."""

    given: frozenset[str]  # the item and its counter
    private: frozenset[str]  # those, and what its result is made of
    collects: bool  # whether the variables that an item brings in are kept from going outward
    # Of which an item reads its own value, whatever the others write. "new" are those that the
    # items brought in themselves, such as a reviewer's answer.
    own: Literal["none", "new", "all"]
    declared: frozenset[str]  # the data objects around it, which are shared from the start

    def absorb(self, item: Token, variables: Variables) -> Variables:
        outer = item.parent.variables
        new = {name for name in variables if name not in outer} - self.private - self.declared
        own = variables.keys() & (self.private | item.data.keys())
        if self.own != "none":
            own |= variables.keys() if self.own == "all" else self._brought_in(item, new)
        item.keep({name: value for name, value in variables.items() if name in own})
        staying = self.private | new if self.collects else self.private
        return {name: value for name, value in variables.items() if name not in staying}

    def _brought_in(self, item: Token, new: set[str]) -> set[str]:
        """The case remembers them, as they exist outside from their first write on."""
        memory, key = item.workflow.task_tree.internal_data, f"new in {item.parent.task_spec.name}"
        known = set(memory.get(key, ()))
        if not (self.collects or new <= known):
            memory[key] = sorted(known | new)
        return new | known
