"""The flags that pick whole cases."""

from datetime import datetime

import click

from engine_ext.analysis.filters import CaseFilter
from engine_ext.cli.options import option_group
from engine_ext.core.durations import parse_duration


def _moment(text: str) -> datetime:
    try:
        return datetime.fromisoformat(text.strip())
    except ValueError:
        raise click.BadParameter(f"Write {text!r} as 2030-01-31 or 2030-01-31T09:00.") from None


case_filter_options = option_group(
    "only",
    CaseFilter,
    CaseFilter.__struct_fields__,
    click.option(
        "--min-duration",
        type=parse_duration,
        metavar="SPAN",
        help="Only cases that took at least this long, such as P30D.",
    ),
    click.option(
        "--max-duration", type=parse_duration, metavar="SPAN", help="Or at most this long."
    ),
    click.option(
        "--having", multiple=True, metavar="ACTIVITY", help="Only cases with this activity."
    ),
    click.option("--not-having", multiple=True, metavar="ACTIVITY", help="Or without it."),
    click.option(
        "--attribute",
        multiple=True,
        metavar="NAME=PATTERN",
        help="Only cases with such a value, as in 'region=north|east' or 'amount>5000'.",
    ),
    click.option(
        "--since", type=_moment, metavar="DATE", help="Only cases that began then or later."
    ),
    click.option("--before", type=_moment, metavar="DATE", help="Or before then."),
)
