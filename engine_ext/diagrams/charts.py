"""Charts in the product's one style.

pygal draws them. Its style sheet and script are then replaced by presentation attributes, so a
chart can stand inline in a page whose content security policy allows neither.
"""

import math
import sys
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

import pygal
from lxml import etree
from pygal.style import Style

from engine_ext.core.text import number, printable
from engine_ext.diagrams.geometry import text_width
from engine_ext.diagrams.markup import Xml
from engine_ext.diagrams.pen import FONT

# pygal hooks every import of the program, for map plugins, in a way that Python warns about.
sys.meta_path[:] = [hook for hook in sys.meta_path if not isinstance(hook, pygal.PluginImportFixer)]

COLOURS = ("#2563eb", "#ea7a1a", "#0d9488", "#9333ea", "#dc2626", "#65a30d", "#db2777", "#64748b")

Formatter = Callable[[float], str]
Lines = Mapping[str, Sequence[tuple[float | datetime, float | None]]]
Bars = Mapping[str, Sequence[float | None]]

_INK, _MUTED, _RULE = "#1f2937", "#5b6472", "#e5e7eb"
_STYLE = Style(label_font_size=12, major_label_font_size=12, legend_font_size=13)
_MOST_DOTS = 40
_ON_A_PHONE = 4 / 3  # how much larger the pages make a chart's letters there
_FRAME = 110  # the width of the margins and the vertical axis

# (tag, a class of the element or of one that holds it, attributes); later rules win.
_RULES: tuple[tuple[str, str, dict[str, str]], ...] = (
    ("rect", "background", {"fill": "#fff"}),
    ("path", "axis", {"stroke": _RULE, "fill": "none"}),
    ("text", "graph", {"fill": _MUTED, "font-size": "12", "stroke": "none"}),
    ("text", "x", {"text-anchor": "middle"}),
    ("text", "y", {"text-anchor": "end"}),
    ("text", "legend", {"fill": _INK, "font-size": "13"}),
    ("text", "title", {"text-anchor": "middle", "font-size": "13"}),
    ("text", "plot_title", {"fill": _INK, "font-size": "15", "font-weight": "bold"}),
    ("text", "no_data", {"text-anchor": "middle", "font-size": "15"}),
    ("path", "nofill", {"fill": "none", "stroke-width": "2.25", "stroke-linejoin": "round"}),
)


def line_chart(
    series: Lines,
    *,
    y_range: tuple[float, float] | None = None,
    levels: Mapping[str, float] | None = None,
    **frame: Any,
) -> str:
    """One line for each named list of (x, y). `levels` are dashed lines, such as a target."""
    xs = [x for points in series.values() for x, _ in points]
    dated = bool(xs) and isinstance(xs[0], datetime)
    lines = {
        name: [(_position(x), _rounded(y)) for x, y in points if y is not None and math.isfinite(y)]
        for name, points in series.items()
    }
    drawn = [x for points in lines.values() for x, _ in points]
    first, last = min(drawn, default=0), max(drawn, default=0)
    x_format = _date_format(last - first) if dated else number
    settings = _settings([*series, *(levels or ())], **frame)
    chart = pygal.XY(**settings, range=y_range, x_value_formatter=x_format)
    if drawn and (dated or first == last):
        steps = max(2, settings["width"] // 150)
        chart.x_labels = sorted(
            {first + (last - first) * step / steps for step in range(steps + 1)}
        )
    for name, points in lines.items():
        chart.add(printable(name), points, show_dots=len(points) <= _MOST_DOTS, dots_size=2.5)
    for name, level in (levels or {}).items():
        ends = [(x, _rounded(level)) for x in (first, last) if drawn]
        chart.add(printable(name), ends, show_dots=False)
    return _finish(chart, dashed_from=len(series))


def bar_chart(labels: Sequence[str], series: Bars, **frame: Any) -> str:
    """Stacked bars. Each series has one value for each label."""
    settings = _settings(list(series), **frame)
    chart = pygal.StackedBar(**settings | {"truncate_label": 32})
    needed = sum(_ON_A_PHONE * text_width(label[:32]) + 14 for label in labels)
    every = math.ceil(needed / max(settings["width"] - _FRAME, 1))
    chart.x_labels = ["" if at % every else printable(label) for at, label in enumerate(labels)]
    for name, values in series.items():
        finite = [value if value is not None and math.isfinite(value) else None for value in values]
        chart.add(printable(name), finite)
    return _finish(chart, dashed_from=len(series))


def _position(x: float | datetime) -> float:
    return x.timestamp() if isinstance(x, datetime) else _rounded(x)


def _rounded(value: float) -> float:
    """pygal seeks an axis's ticks for ever if its ends differ only in their last bits."""
    return float(f"{round(value, 100):.12g}")


def _date_format(seconds_shown: float) -> Formatter:
    pattern = "%d %b %H:%M" if seconds_shown < 5 * 86400 else "%d %b %Y"
    return lambda seconds: datetime.fromtimestamp(seconds, UTC).strftime(pattern).lstrip("0")


def _settings(
    names: list[str],
    title: str = "",
    x_title: str = "",
    y_title: str = "",
    y_format: Formatter = number,
    width: int = 720,
    height: int = 320,
) -> dict[str, Any]:
    """For a chart of the series with these names. The rest is what every chart takes as `frame`."""
    # pygal cuts names by a width of 0.6 em a letter, and makes room only for full rows.
    entry = 8 * max(map(len, names), default=0) + 32
    columns = max(1, min(len(names), (width - _FRAME) // entry))
    return {
        "title": printable(title) or None,
        "x_title": printable(x_title) or None,
        "y_title": printable(y_title) or None,
        "value_formatter": y_format,
        "width": width,
        "height": height,
        "style": _STYLE,
        "js": [],
        "css": [],
        "no_prefix": True,
        "margin": 12,
        "margin_right": 36,
        "min_scale": 3,
        "max_scale": 8,
        "margin_bottom": 32 if len(names) % columns else 12,
        "show_legend": len(names) > 1,
        "legend_at_bottom": True,
        "legend_at_bottom_columns": columns,
        "truncate_label": -1,
        "no_data_text": "No data yet",
    }


def _finish(chart: Any, dashed_from: int) -> str:
    root: Xml = chart.render_tree()
    for node in root.iter("desc"):
        holder = node.getparent()
        if node.get("class") == "value" and holder is not None:
            etree.SubElement(holder, "title").text = node.text  # the browser's own tooltip
    etree.strip_elements(root, "defs", "desc", etree.Comment)
    root.remove(root[0])  # pygal's own title
    _paint(root, frozenset(), dashed_from)
    label = chart.config.title or chart.config.y_title or "Chart"
    root.attrib.update({"role": "img", "aria-label": label, "font-family": FONT, "class": "chart"})
    return etree.tostring(root, encoding="unicode")


def _paint(node: Xml, outer: frozenset[str], dashed_from: int) -> None:
    own = node.get("class", "").split()
    classes = outer.union(own)
    for name in ("class", "id", "style"):
        node.attrib.pop(name, "")
    for tag, wanted, attributes in _RULES:
        if node.tag == tag and wanted in classes:
            node.attrib.update(list(attributes.items()))
    for series in (int(name[6:]) for name in own if name.startswith("color-")):
        colour = COLOURS[series % len(COLOURS)] if series < dashed_from else _MUTED
        node.attrib.update({"fill": colour, "stroke": colour})
        if series >= dashed_from and node.tag == "g":
            node.set("stroke-dasharray", "6 5")
    for child in list(node):
        if child.get("class") == "tooltip":
            node.remove(child)
        else:
            _paint(child, classes, dashed_from)
