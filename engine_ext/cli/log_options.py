"""The flags of every command that reads a log file."""

import click

from engine_ext.cli.options import option_group
from engine_ext.logs.options import LogOptions

_COLUMNS = {
    "case": "The column with the case id, if it has no usual name.",
    "activity": "The column or XES attribute with the activity.",
    "timestamp": "The column with the time of completion; '' to go by file order.",
    "start": "The column with the time at which work began.",
    "participant": "The column that says who did the work.",
    "lifecycle": "The column that says start or complete; '' to count every row.",
    "instance": "The column that ties a start row to its complete row.",
    "branch": "The column with the parallel branch.",
}
log_options = option_group(
    "options",
    LogOptions,
    [name for name in LogOptions.__struct_fields__ if name != "attributes"],
    *(click.option(f"--{role}", metavar="COLUMN", help=text) for role, text in _COLUMNS.items()),
    click.option(
        "--where",
        multiple=True,
        metavar="COLUMN=PATTERN",
        help="Keep only matching events, as in 'activity=phase*' or 'region!=north|east'.",
    ),
    click.option(
        "--end",
        multiple=True,
        metavar="ACTIVITY",
        help="An activity that ends a case. Cases that reach none are still running.",
    ),
    click.option("--timezone", help="The zone of times that have no offset, if not UTC."),
    click.option("--day-first/--month-first", default=None, help="How to read 01/02/2024."),
    click.option("--date-format", help="An unusual form of dates, such as '%d%m%Y %H%M'."),
    click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark."),
    click.option("--encoding", help="The encoding of a CSV file, such as cp1250."),
    click.option("--sheet", help="The sheet of a workbook."),
)
