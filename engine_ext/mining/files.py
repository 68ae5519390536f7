"""Mines log files, one after another."""

import hashlib
from collections.abc import Callable
from os import PathLike
from pathlib import Path

from msgspec.structs import replace

from engine_ext.logs import LogOptions, read_log
from engine_ext.logs.reading import open_log
from engine_ext.mining.miner import Miner


def mine_file(
    miner: Miner,
    path: str | PathLike[str],
    options: LogOptions | None = None,
    *,
    progress: Callable[[float], None] | None = None,
) -> bool:
    """Adds a file to a miner that later files will continue. False if it was mined before.

    An XES trace is a whole case. A table may stop in the middle of one, so its cases stay open
    until `miner.close()`.
    """
    options = replace(options or LogOptions(), attributes=False)
    with Path(path).open("rb") as file:
        digest = hashlib.file_digest(file, "sha256")
    digest.update(repr((options.where, options.sheet)).encode())
    if digest.hexdigest() in miner.sources:
        return False
    with open_log(Path(path)) as (kind, _):
        take = miner.add if kind == "xes" else miner.extend
    take(read_log(path, options, progress=progress))
    miner.sources.append(digest.hexdigest())
    return True
