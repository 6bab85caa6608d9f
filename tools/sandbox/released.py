"""The last release, taken from the history, to run beside this one."""

import subprocess
from pathlib import Path

COMMIT = "275c19c"


def python_path(directory: Path) -> str:
    """Unpack it there. Programs that start with the result as PYTHONPATH run its code."""
    archive = subprocess.check_output(["git", "archive", COMMIT, "capacity_reporter", "drivers"])
    subprocess.run(["tar", "--extract", f"--directory={directory}"], input=archive, check=True)
    return f"{directory}:{directory}/drivers"
