"""Output that the demo, `simulate` and `tournament` share."""

from collections.abc import Iterable, Sequence

from rich import box
from rich.table import Table

_UNITS = (("days", 86400), ("hours", 3600), ("min", 60))


def plain_table(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> Table:
    """Names on the left, figures on the right. A narrow terminal wraps cells, and cuts none."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for place, header in enumerate(headers):
        table.add_column(header, justify="right" if place else "left", overflow="fold")
    for row in rows:
        table.add_row(*row)
    return table


def amount(value: float | None, is_time: bool) -> str:
    if value is None:
        return "-"
    if not is_time:
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"
    unit, seconds = next((unit for unit in _UNITS if value >= 2 * unit[1]), ("s", 1))
    return f"{value / seconds:,.1f} {unit}"
