"""The `engine-ext` command. Each subcommand's module loads only when it is called."""

from importlib import import_module
from typing import Any

import click

from engine_ext.core.errors import EngineError

# The summaries stand here so that `--help` imports no subcommand.
COMMANDS = {
    "demo": "Run the examples and tell what happened.",
    "deploy": "Check BPMN and DMN files and deploy them as a version.",
    "serve": "Serve the admin pages and the REST API.",
    "worker": "Run timers, jobs and followers until stopped.",
    "simulate": "Rehearse a scenario and compare routers.",
    "tournament": "Let the processes behind several logs compete.",
    "import": "Make an event log the history of a process.",
    "export": "Write the history of a process as XES or CSV.",
    "mine": "Discover the process in an event log.",
    "report": "Show where the time goes in an event log, and why.",
    "whatif": "Replay an event log with other staff, arrivals or tasks.",
    "suggest": "Propose the changes that would shorten cases most.",
    "train": "Train an LSTM ensemble on an event log.",
    "predict": "Score every event of a log with a model.",
    "evaluate": "Report a model's quality and costs on a log.",
    "backup": "Back up a SQLite database while it is in use.",
    "copy": "Copy a database into an empty one, such as PostgreSQL.",
    "erase": "Erase one case, or the cases past a retention period.",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = import_module(f"{__name__}.{cmd_name}_command").command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click ends quietly, as `| head` expects
        except (EngineError, OSError) as error:
            raise click.ClickException(str(error)) from error


@click.group(cls=_Commands)
@click.version_option(package_name="engine-ext")
def main() -> None:
    """Business processes that improve themselves."""
