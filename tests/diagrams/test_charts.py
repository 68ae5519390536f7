from datetime import UTC, datetime, timedelta

import pytest
from lxml import etree

from engine_ext.core.text import percent
from engine_ext.diagrams.charts import COLOURS, bar_chart, line_chart

MARKUP = "</svg><script>x</script>"
DAY = datetime(2030, 1, 1, tzinfo=UTC)


@pytest.mark.parametrize(
    "svg",
    [
        line_chart({MARKUP: [(1, 2), (2, 3)]}, title=MARKUP, levels={"Target\0": 2.5}),
        bar_chart([MARKUP], {"a": [1], "b": [2]}, title=MARKUP),
    ],
    ids=["line", "bar"],
)
def test_a_chart_has_no_script_or_style_and_keeps_text_as_text(svg):
    root = etree.fromstring(svg)
    assert not list(root.iter("{*}script", "{*}style", "{*}a"))
    assert not root.xpath("//@style | //@id")
    assert [node.text for node in root.iter("{*}text")].count(MARKUP) == 2
    assert COLOURS[0] in svg


def test_bars_are_as_high_as_their_values():
    root = etree.fromstring(bar_chart(["a", "b", "c"], {"cases": [1, None, 4]}))
    bars = [float(bar.get("height")) for bar in root.iterfind(".//{*}rect[@rx]")]
    assert bars == [pytest.approx(bars[2] / 4), 0, bars[2]] and bars[2] > 0


def test_dates_and_shares_are_spelled_out():
    points = [(DAY + timedelta(days=10 * step), step / 4) for step in range(5)]
    root = etree.fromstring(line_chart({"B": points}, y_format=percent, y_range=(0, 1)))
    assert {"1 Jan 2030", "10 Feb 2030", "100%"} <= {node.text for node in root.iter("{*}text")}


@pytest.mark.parametrize("series", [{}, {"a": []}, {"a": [(DAY, None), (DAY, float("nan"))]}])
def test_an_empty_chart_says_so(series):
    assert "No data yet" in line_chart(series)


@pytest.mark.parametrize("name", ["P", "A rather long name "])
@pytest.mark.parametrize("count", range(2, 9))
def test_every_legend_entry_is_whole_and_inside_the_chart(name, count):
    series = {f"{name}{number}": [(0, 1), (1, number)] for number in range(count)}
    root = etree.fromstring(line_chart(series, width=540))
    entries = [node for node in root.iter("{*}text") if node.text in series]
    assert len(entries) == count
    top = float(entries[0].getparent().getparent().get("transform").strip(")").split(",")[1])
    assert top + max(float(entry.get("y")) for entry in entries) < 320


@pytest.mark.parametrize(("value", "nearly"), [(1.0, 1 - 2**-53), (0.3, 0.1 + 0.2), (0.0, 5e-324)])
def test_values_that_differ_only_by_rounding_are_drawn_as_equal(value, nearly):
    def drawn(other):
        lines = {"a": [(value, value)], "b": [(other, other)]}
        return etree.fromstring(line_chart(lines, levels={"Target": other})).xpath("//@d | //@cy")

    assert drawn(nearly) == drawn(value)
