"""The demo's database file: made beside its place, and put there only when it is whole."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from engine_ext.core.errors import Conflict, InvalidInput
from engine_ext.db import is_postgres
from engine_ext.engine import Engine
from engine_ext.logs.writing import check_folder
from engine_ext.simulation.demo import licensing
from engine_ext.simulation.scenario import EXAMPLES

# SQLite keeps a file's application id at this place in its header.
_MARK, _MARK_AT = b"demo", slice(68, 72)
_OURS = (*EXAMPLES, licensing.PROCESS)


@contextmanager
def replacing(database: str) -> Iterator[str]:
    """Yields the path to build in. Only an earlier demo's database is ever replaced."""
    if is_postgres(database):
        raise InvalidInput(
            "The demo writes a SQLite file. `engine-ext copy` moves it to PostgreSQL."
        )
    target = Path(database).resolve()
    check_folder(target)
    _check_replaceable(target)
    with tempfile.TemporaryDirectory(prefix=".demo-", dir=target.parent) as folder:
        draft = Path(folder) / "demo.db"
        yield str(draft)
        _check_replaceable(target)
        draft.replace(target)


def mark(engine: Engine) -> None:
    engine.db.execute(f"PRAGMA application_id = {int.from_bytes(_MARK)}")


def _check_replaceable(target: Path) -> None:
    elsewhere = "Name another file with --db."
    if target.exists():
        if not _is_marked(target):
            raise Conflict(f"{target} exists, and the demo did not make it. {elsewhere}")
        with Engine(target) as engine:
            own = [process.id for process in engine.processes.list() if process.id not in _OURS]
        if own:
            raise Conflict(f"{target} now holds your process {own[0]!r}. {elsewhere}")
    # The last connection to close removes the write-ahead log.
    if (log := Path(f"{target}-wal")).exists():
        raise Conflict(
            f"{target} is in use, as {log.name} shows. Stop the server first. {elsewhere}"
        )


def _is_marked(target: Path) -> bool:
    if not target.is_file():
        return False
    with target.open("rb") as file:
        header = file.read(_MARK_AT.stop)
    return header.startswith(b"SQLite format 3\0") and header[_MARK_AT] == _MARK
