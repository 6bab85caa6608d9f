import pytest

from capacity_reporter.cli import flags


@pytest.mark.parametrize(
    ("parse", "text", "value"),
    [
        (flags.size, "5Ti", 5 * 2**40),
        (flags.size, "1.5 gib", 3 * 2**29),
        (flags.ratio, "1.5x", 1.5),
        (flags.ratio, "2X", 2),
        (flags.part, "60", 0.6),
        (flags.part, "60 %", 0.6),
        (flags.part, "0.6", 0.6),
        (flags.part, "1", 1),
        (flags.part, "1%", 0.01),
    ],
)
def test_a_value_may_be_typed_as_people_and_our_tables_write_it(parse, text, value):
    assert parse(text) == value
