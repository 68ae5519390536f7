"""`engine-ext worker`"""

import logging
import signal
import threading

import click

from engine_ext.cli.engines import (
    app_option,
    import_engine,
    log_to_terminal,
    open_existing,
    trust_option,
)
from engine_ext.cli.options import database_option, json_option, print_result

logger = logging.getLogger("engine_ext.worker")


@click.command("worker")
@click.option("--once", is_flag=True, help="Do what is due, then stop.")
@app_option
@trust_option
@database_option
@json_option
def command(once: bool, app: str | None, trust_scripts: bool, database: str, as_json: bool) -> None:
    """Run timers, service handlers, jobs and followers until SIGTERM or Ctrl-C."""
    log_to_terminal()
    with import_engine(app) if app else open_existing(database, trust_scripts) as engine:
        if once:
            done = engine.run_due()
            print_result({"done": done}, f"Handled {done:,} timers, jobs and events.", as_json)
            return
        stop = threading.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: stop.set())
        engine.start_worker()
        logger.info("The worker has started")
        stop.wait()
        logger.info("Finishing the work in hand")
