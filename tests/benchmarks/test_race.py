from xml.etree import ElementTree

import pytest

from benchmarks.race import report, scenarios
from benchmarks.race.figures import timed_figures

TWO_MINUTES = scenarios.Scenario([], [], counted_from=60, ends=180, starts_when_ready=False)


def result():
    instances = [(1.0, 10, None), (2.0, 20, 90), (4.0, 150, None), (8.0, 0, 30)]
    return timed_figures(TWO_MINUTES, instances, [(0, 0), (60, 5), (180, 12)], [(0, 9), (45, 0), (100, 2), (110, 0)])


def test_only_the_counted_span_is_billed():
    assert result()["figures"] == {
        "mean bill": (120 * 1 + 30 * 2 + 30 * 4) / 120,
        "bill at the end": 5,
        "evictions": 7,
        "launches": 1,
        "pod-seconds not Ready": 20,
        "bill of the first batch": 3,
        "seconds until all are Ready": 45,
    }


def test_the_table_has_no_ratio_for_a_figure_that_karpenters_side_lacks(capsys):
    observed = result()
    observed["figures"] |= {"observed mean bill": 2.5, "observed evictions": 7}
    report.print_table("shrink", {"karpenter": {1: result()}, "observer": {1: observed}})
    rows = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert ["observed", "mean", "bill", "2.50"] in rows
    assert ["mean", "bill", "2.50", "1.00", "(1.00)"] in rows


def test_the_picture_has_a_line_for_each_side_and_figure():
    svg = report.picture({"shrink": {"karpenter": {1: result()}, "rabbet": {1: result(), 2: result()}}})
    assert len(ElementTree.fromstring(svg).findall(".//{*}polyline")) == 4


@pytest.mark.parametrize("make", scenarios.TIMED.values())
def test_a_seed_fixes_the_scenario(make):
    assert make(1) == make(1) != make(2)
