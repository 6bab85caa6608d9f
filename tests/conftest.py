import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--capture-maps",
        action="store_true",
        help="save each real layout's maps for the unit tests",
    )
    parser.addoption(
        "--pin",
        action="store_true",
        help="save the answers for the example capture as the expected ones",
    )
    parser.addoption(
        "--deployed-broker",
        action="store_true",
        help="use TLS, the queue manager, quorum queues and stream fanout",
    )


@pytest.fixture
def plant(tmp_path, monkeypatch):
    """Gives a function. Programs that start after it first run the code that it was given."""

    def plant(code):
        (tmp_path / "sitecustomize.py").write_text(code)
        monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")

    return plant
