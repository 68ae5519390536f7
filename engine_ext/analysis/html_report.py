"""The report for a manager: one HTML file that needs nothing else, and prints well."""

from datetime import UTC, datetime, time
from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined

from engine_ext.analysis.proposals import Suggestions
from engine_ext.analysis.report import TimeReport
from engine_ext.analysis.wording import span_range
from engine_ext.core.text import counted, listed, or_dash, percent, printable, span, time_unit
from engine_ext.diagrams.charts import line_chart


def report_html(
    report: TimeReport, time_map: str, suggestions: Suggestions | str, title: str
) -> str:
    """`time_map` is `LogAnalysis.time_map()`. In place of suggestions, give why there are none.

    The page's parts are macros in `templates/sections.html`, for other pages to use.
    """
    page = templates().get_template("report.html")
    return printable(
        page.render(
            report=report,
            time_map=time_map,
            trend=trend_chart(report),
            parts=time_parts(report),
            suggestions=suggestions,
            title=title,
        )
    )


def trend_chart(report: TimeReport) -> str:
    """The median duration as SVG. Empty if fewer than two periods have one."""
    points = [point for point in report.trend.points if point.median_seconds is not None]
    if len(points) < 2:
        return ""
    medians = [point.median_seconds or 0 for point in points]
    unit, size = time_unit(max(medians))
    moments = (datetime.combine(point.began, time(), UTC) for point in points)
    line = [(moment, median / size) for moment, median in zip(moments, medians, strict=True)]
    y_range = 0, 1.05 * max(medians) / size or 1
    return line_chart({"Median": line}, y_range=y_range, y_title=f"Median, in {unit}s", height=230)


def time_parts(report: TimeReport) -> dict[str, float]:
    """The shares of all time that are work, queue, off hours, outside delay and unknown."""
    parts = {"work": sum(work.total_seconds for work in report.work)}
    for part in ("queue", "off_hours", "outside", "unknown"):
        parts[part] = sum(getattr(wait, f"{part}_seconds") for wait in report.waits)
    return {part: seconds / (report.overview.total_seconds or 1) for part, seconds in parts.items()}


@cache
def templates() -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        span=or_dash(span), percent=or_dash(percent), counted=counted, listed=listed
    )
    environment.filters["figure"] = "{:,}".format
    environment.globals["span_range"] = span_range
    return environment
