"""A server for the OpenStack APIs that have none of their own."""

import sys

from tools.sandbox.processes import LOOPBACK, Command

# The applications read the command line when they are imported. Unlike wsgiref, Werkzeug takes the
# chunked uploads of Glance's clients.
_SERVER = """
import importlib, sys
host, port, module = (sys.argv.pop(1) for _ in range(3))
application = importlib.import_module(module).application
from werkzeug.serving import make_server
make_server(host, int(port), application, threaded=True).serve_forever()
"""


def server(module: str, port: int) -> Command:
    """The command that serves that module's `application`. It listens once that is loaded."""
    return (sys.executable, "-c", _SERVER, LOOPBACK, port, module)
