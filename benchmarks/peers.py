"""Prosimos and log-distance-measures, which pin old libraries and so live in their own environment.

`ask` runs this file there. It is set up on first use, in .venv-peers or ENGINE_EXT_PEERS.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

_PACKAGES = ["prosimos==2.1.0", "log-distance-measures==2.2.0", "lxml"]


def ask(question: str, *arguments: object) -> list[float]:
    home = Path(os.environ.get("ENGINE_EXT_PEERS") or Path(__file__).parents[1] / ".venv-peers")
    python = home / "bin" / "python"
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", home], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", *_PACKAGES], check=True)
    command = [python, "-BP", __file__, question, *map(str, arguments)]
    answer = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True)
    return json.loads(answer.stdout.splitlines()[-1])


def distances(real: str, other: str) -> list[float]:
    """The 3-gram, circadian and cycle-time distance of two files, the last in hours."""
    import pandas as pd
    from log_distance_measures.circadian_event_distribution import (
        circadian_event_distribution_distance as circadian,
    )
    from log_distance_measures.config import EventLogIDs
    from log_distance_measures.cycle_time_distribution import cycle_time_distribution_distance
    from log_distance_measures.n_gram_distribution import n_gram_distribution_distance

    names = EventLogIDs(case="case", activity="activity", start_time="start", end_time="end")
    logs = []
    for path in (real, other):
        log = pd.read_csv(path)
        for column in ("start", "end"):
            log[column] = pd.to_datetime(log[column], unit="s", utc=True)
        logs += [log, names]
    return [
        n_gram_distribution_distance(*logs, n=3),
        circadian(*logs),
        cycle_time_distribution_distance(*logs, bin_size=pd.Timedelta(hours=1)),
    ]


def prosimos(offices: str, name: str) -> list[float]:
    """The tasks of one run of a shared office, and the CPU time that simulating them took."""
    sys.path.insert(0, offices)
    import make

    office, simulate, seconds = make.Office(f"{offices}/models", name), make.run_simulation, []

    def timed(*arguments: object) -> None:
        began = time.process_time()
        simulate(*arguments)
        seconds.append(time.process_time() - began)

    make.run_simulation = timed
    return [len(office.run(1)), *seconds]


if __name__ == "__main__":
    print(json.dumps({"distances": distances, "prosimos": prosimos}[sys.argv[1]](*sys.argv[2:])))
