from datetime import datetime
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from engine_ext.staff import Timetable, Weeks


@settings(max_examples=60)
@given(
    st.lists(st.booleans(), min_size=1, max_size=12).filter(any),
    st.integers(-30, 60),
    st.integers(1, 40),
)
def test_working_time_is_what_counting_the_open_units_gives(open_units, start, work):
    timetable = Timetable(np.arange(len(open_units) + 1.0), np.array(open_units, float))
    worked = [unit for unit in range(start, 600) if open_units[unit % len(open_units)]][:work]
    end = worked[-1] + 1

    assert timetable.shift(start)[0] == worked[0]
    assert timetable.after(start, work) == pytest.approx(end)
    assert timetable.between(np.array([start]), np.array([end])) == pytest.approx([work])
    assert timetable.moments(timetable.elapsed(np.array([start]))) == pytest.approx([worked[0]])


def test_an_office_opens_at_nine_in_winter_and_in_summer():
    zone = ZoneInfo("Europe/Amsterdam")
    friday, monday = (datetime(2030, *day, 9, tzinfo=zone) for day in ((3, 29), (4, 1)))
    quarters = np.arange(96)
    week = np.outer(np.arange(7) < 5, (quarters >= 36) & (quarters < 68)).ravel()
    hours = Weeks(friday.timestamp(), monday.timestamp(), zone).timetable(week)

    assert hours.after(friday.timestamp(), 9 * 3600) == monday.timestamp() + 3600
