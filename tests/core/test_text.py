import pytest

from engine_ext import InvalidInput
from engine_ext.adaptation.plan import make_plan


@pytest.mark.parametrize(
    ("name", "typed", "wanted"),
    [
        ("threshold", "high", "a number such as 0.5"),
        ("priority", "1.5", "a whole number"),
        ("timer", "perhaps", "true or false"),
    ],
)
def test_a_setting_of_the_wrong_kind_is_refused_in_plain_words(name, typed, wanted):
    with pytest.raises(InvalidInput) as refusal:
        make_plan({name: typed})
    assert str(refusal.value) == f"`{name}` must be {wanted}, not {typed!r}."
