import argparse
import contextlib
import re
import shlex

import pytest

from capacity_reporter.cli import main

PARSER = main._parser()
[COMMANDS] = [a.choices for a in PARSER._actions if isinstance(a, argparse._SubParsersAction)]
# A command adds its flags when it first parses.
for each in COMMANDS.values():
    with contextlib.suppress(SystemExit):
        each.parse_args([])


def test_every_flag_has_help():
    unexplained = [
        (parser.prog, action.option_strings)
        for parser in (PARSER, *COMMANDS.values())
        for action in parser._actions
        if action.option_strings and not action.help
    ]
    assert unexplained == []


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_an_example_that_it_accepts(command):
    examples = re.findall(r"^  capacity-reporter (.*)", COMMANDS[command].format_help(), re.M)
    assert {PARSER.parse_args(shlex.split(line)).command for line in examples} == {command}
