import logging

import pytest

from capacity_reporter import api
from capacity_reporter.cli.main import main


@pytest.fixture
def command(capsys):
    """Runs one of our commands in this process, and gives its stdout and its stderr."""

    def run(*words, status=0):
        ended_with = main(list(map(str, words)))
        out, err = capsys.readouterr()
        assert ended_with == status, err
        return out, err

    yield run
    # A command turns it off for the whole process.
    logging.disable(logging.NOTSET)


@pytest.fixture
def saved(tmp_path):
    def save(surveys):
        (directory := tmp_path / "captures").mkdir()
        for number, survey in enumerate(surveys):
            api.save(survey, directory / f"{number}.json.gz")
        return directory

    return save
