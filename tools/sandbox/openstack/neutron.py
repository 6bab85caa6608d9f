"""A stand-in for Neutron, with no networks and no ports. Servers here have no network."""

import json
from collections.abc import Callable, Mapping


def application(environ: Mapping[str, str], start_response: Callable[..., object]) -> list[bytes]:
    collection = environ["PATH_INFO"].rsplit("/", 1)[-1].removesuffix(".json").replace("-", "_")
    link = {"rel": "self", "href": f"http://{environ['HTTP_HOST']}/v2.0/"}
    versions = {"versions": [{"id": "v2.0", "status": "CURRENT", "links": [link]}]}
    start_response("200 OK", [("Content-Type", "application/json")])
    return [json.dumps({collection: []} if collection else versions).encode()]
