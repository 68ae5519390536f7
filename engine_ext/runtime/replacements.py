"""Decision tables and forms that are deployed without their diagram."""

from collections.abc import Iterable, Mapping
from typing import NoReturn

from engine_ext.core.errors import InvalidModel, Problem
from engine_ext.core.text import listed
from engine_ext.spiff import Definition, home_of, links_to


class Replacements:
    """Files that take the place of those in an earlier version."""

    def __init__(self, files: Mapping[str, bytes]) -> None:
        self._files = files
        self._links = {name: links_to(name, content) or set() for name, content in files.items()}

    @classmethod
    def among(cls, files: Mapping[str, bytes]) -> "Replacements | None":
        """None if one of the files is a diagram, or cannot be read."""
        return cls(files) if all(links_to(*file) for file in files.items()) else None

    def users(self, definitions: Iterable[Definition]) -> list[Definition]:
        links = set().union(*self._links.values())
        return [each for each in definitions if not links.isdisjoint(each.links)]

    def only_user(self, definitions: Iterable[Definition]) -> Definition:
        """A process that has the files only by calling another yields to that one."""
        users = self.users(definitions)
        owners = [each for each in users if self._is_owned_by(each)] or users
        if not owners:
            self._refuse("No active version uses it. Deploy it together with its diagram.")
        if len(owners) > 1:
            names = listed([each.process for each in owners], 20)
            self._refuse(
                f"Several processes have their own copy: {names}. "
                "Deploy it for each, naming the process."
            )
        return owners[0]

    def applied_to(self, base: Definition, label: str) -> dict[str, bytes]:
        """A file is known by the ids in it, so it may have been saved under another name."""
        files = dict(base.files)
        replaced: dict[str, str] = {}
        for name, content in self._files.items():
            if self._links[name].isdisjoint(base.links):
                ids = listed(sorted({link.name for link in self._links[name]}), 10)
                message = f"Version {label} of {base.process} has no use for {ids}."
                raise InvalidModel([Problem(f"{message} Deploy it with its diagram.", file=name)])
            old = sorted(self._held(base, name))
            for file in old:
                if replaced.setdefault(file, name) != name:
                    message = f"It would replace {file}, and so would {replaced[file]}."
                    raise InvalidModel([Problem(f"{message} Add the diagram.", file=name)])
            if not old and name in files:
                message = f"Version {label} has another file of this name. Rename it."
                raise InvalidModel([Problem(message, file=name)])
            for file in old[1:]:
                del files[file]
            files[old[0] if old else name] = content
        return files

    def _held(self, base: Definition, name: str) -> set[str]:
        """The version's files that this one stands for; the process's own, if it has any."""
        held = {file for link in self._links[name] for file in base.links.get(link, ())}
        return {file for file in held if home_of(file, base.process) == base.process} or held

    def _is_owned_by(self, base: Definition) -> bool:
        held = [file for name in self._files for file in self._held(base, name)]
        return not held or any(home_of(file, base.process) == base.process for file in held)

    def _refuse(self, message: str) -> NoReturn:
        raise InvalidModel([Problem(message, file=listed(list(self._files), 5))])
