"""The buckets and rules of `osd crush dump`."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

from capacity_reporter.model.topology import OSD_TYPE, Bucket, Step, Take

Json = Mapping[str, Any]


def buckets(crush_map: Json) -> dict[int, Bucket]:
    return {
        bucket["id"]: Bucket(
            bucket["name"],
            bucket.get("type_name", "root"),
            {item["id"]: item["weight"] for item in bucket["items"]},
        )
        for bucket in crush_map["buckets"]
    }


def takes(rule: Iterable[Json], pool_size: int, known: Mapping[int, Bucket]) -> tuple[Take, ...]:
    """Follow a CRUSH rule, and return where it starts and how many copies each start gets.

    Raises `ValueError` for a rule that cannot be followed.
    """
    bucket_types = {bucket.type for bucket in known.values()}
    found: list[Take] = []
    item: int | None = None
    steps: list[Step] = []
    for step in rule:
        # Steps that only tune the search, such as `set_chooseleaf_vary_r`, may have no name.
        operation = step.get("op", "set_")
        if operation == "take" and (step["item"] >= 0 or step["item"] in known):
            item, steps = step["item"], []
        elif operation.startswith("choose"):
            number = step["num"] if step["num"] > 0 else max(0, pool_size + step["num"])
            kind = step.get("type", OSD_TYPE)
            # A map may have its own name for the lowest type, which is no bucket's.
            is_osd = kind not in bucket_types and not operation.startswith("chooseleaf")
            steps.append(Step(number, OSD_TYPE if is_osd or kind == "device" else kind))
        elif operation == "emit":
            # CRUSH drops whatever a rule emits beyond the pool's size.
            left = pool_size - sum(take.copies for take in found)
            if item is not None and (copies := min(math.prod(s.number for s in steps), left)):
                found.append(Take(item, copies, tuple(steps)))
            item = None
        elif not operation.startswith("set_") and operation != "noop":
            raise ValueError(f"it has a step {operation}")
    return tuple(found)
