"""The tests run an editable install, which finds files that a real one would leave behind."""

import configparser
from pathlib import Path


def test_every_file_of_the_source_is_installed():
    setup = configparser.ConfigParser()
    setup.read("setup.cfg")
    roots = dict(line.split(" = ") for line in setup["options"]["package_dir"].strip().split("\n"))
    data, installed = setup["options.package_data"], set()
    for package in setup["options"]["packages"].split():
        top, *below = package.split(".")
        for pattern in ("*.py", data["*"], *data.get(package, "").split()):
            installed.update(Path(roots[top], *below).glob(pattern))
    source = (path for root in roots.values() for path in Path(root).rglob("*") if path.is_file())
    assert {path for path in source if "__pycache__" not in path.parts} == installed
