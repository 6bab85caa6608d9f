import csv
import io
import json
import logging

import pytest
from hypothesis import given
from hypothesis import strategies as st

from capacity_reporter.cli import output
from capacity_reporter.exception import CephError
from capacity_reporter.fault import Fault
from capacity_reporter.text import one_safe_line, printable


@given(st.text())
def test_no_name_can_carry_a_control_character(name):
    assert printable(name).isprintable()


@pytest.mark.parametrize("name", ["[red]pool[/red]", "[/]", ":smile:", "данные", "a,b"])
def test_a_table_shows_markup_as_it_is(name, capsys):
    output.print_table(["Pool"], [[name]])
    assert capsys.readouterr().out.splitlines() == ["Pool", name]


@pytest.mark.parametrize(
    ("name", "cell"),
    [
        ('a,"b"', 'a,"b"'),
        ("=1+1", "'=1+1"),
        (" @SUM(A1)", "' @SUM(A1)"),
        ("-2", "'-2"),
        ("two\nlines\x1b[2J", r"two\nlines\x1b[2J"),
        (["=first", "second"], "'=first; second"),
        (-2, "-2"),
    ],
)
def test_a_name_is_one_csv_cell_and_no_formula(name, cell, capsys):
    output.print_data("csv", {}, [{"name": name}], ["name"], [])
    assert list(csv.reader(io.StringIO(capsys.readouterr().out))) == [["name"], [cell]]


def test_a_broker_s_password_is_left_out_of_a_line():
    line = one_safe_line("cannot use rabbit://cinder:p@ss@one:5672,cinder:p@ss@two:5672/\nat all")
    assert line == r"cannot use rabbit://***@two:5672/\nat all"


def test_a_fault_is_logged_once_when_it_starts_and_once_when_it_ends(caplog):
    caplog.set_level(logging.INFO)
    fault = Fault("pool p")
    for error in (None, "down (reset) for 1 s", "down (refused) for 2 s", "wrong key", None, None):
        with fault.contained():
            if error:
                raise CephError(error)
    assert caplog.messages == [
        "pool p: down (reset) for 1 s",
        "pool p: wrong key",
        "pool p: recovered",
    ]


@pytest.mark.parametrize("name", ["plain", "тома", "🐙", "\udce9", '"\\ud'])
def test_json_is_indented_as_python_does_it_whatever_the_name(name, capsys):
    document = {"rows": [{"name": name, "ratio": 1e-7, "problems": []}], "more": {}}
    output.print_data("json", document, [], [], [])
    whole = document | {"complete": True, "problems": []}
    assert capsys.readouterr().out == json.dumps(whole, indent=2) + "\n"
