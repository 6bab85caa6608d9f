"""A CRUSH map in the language that `crushtool` compiles.

It is written anew, since the cluster's own compiled map would not do for two things: `crushtool`
uses no weight set of a single pool, and cannot add an OSD of a given class. Only ids and weights
decide a placement, so no name of the cluster's goes into the text, and each shadow bucket of a
device class is written as an ordinary one.
"""

import graphlib
from collections.abc import Iterator, Mapping, Sequence

from capacity_reporter.model.mapping import Crush, RuleStep, WeightSet
from capacity_reporter.model.topology import Bucket

_ONE = 0x10000


def crush_text(
    crush: Crush, buckets: Mapping[int, Bucket], rule: Sequence[RuleStep], weight_set: WeightSet
) -> str:
    """A map that has this rule alone, as rule 0, and this weight set for every pool."""
    children = {id_: [item for item in b.items if item < 0] for id_, b in buckets.items()}
    osds = sorted({item for bucket in buckets.values() for item in bucket.items if item >= 0})
    lines = [f"tunable {name} {value}" for name, value in crush.tunables.items()]
    lines += (f"device {osd} {_name(osd)}" for osd in osds)
    lines += (f"type {number} t{number}" for number in range(len(crush.types)))
    # A bucket must come after those that it holds.
    for id_ in graphlib.TopologicalSorter(children).static_order():
        lines += _bucket(crush, id_, buckets[id_])
    # Ceph 16 demands the sizes, and later releases ignore them.
    lines += ["rule r {", "id 0", "type replicated", "min_size 1", "max_size 255"]
    lines += (f"step {_step(crush, step)}" for step in rule if step.op != "noop")
    lines.append("}")
    if weight_set:
        lines += ["choose_args 0 {", *_weights(buckets, weight_set), "}"]
    return "\n".join(lines) + "\n"


def grown_weight_set(
    weight_set: WeightSet, before: Mapping[int, Bucket], after: Mapping[int, Bucket]
) -> WeightSet:
    """As Ceph does, it gives what is new its plain weight, and adds that to the buckets above."""

    def grown(id_: int, weights: Mapping[int, float]) -> dict[int, float]:
        old = before[id_].items
        return {i: weights.get(i, 0) + w - old.get(i, 0) for i, w in after[id_].items.items()}

    return {id_: tuple(grown(id_, each) for each in sets) for id_, sets in weight_set.items()}


def _name(item: int) -> str:
    return f"osd.{item}" if item >= 0 else f"b{-item}"


def _weight(weight: float) -> str:
    """With enough digits to be exact."""
    return f"{weight / _ONE:.16f}"


def _bucket(crush: Crush, id_: int, bucket: Bucket) -> Iterator[str]:
    yield f"t{crush.types.index(bucket.type)} {_name(id_)} {{"
    yield from (f"id {id_}", f"alg {crush.algorithms.get(id_, 'straw2')}", "hash 0")
    yield from (f"item {_name(item)} weight {_weight(w)}" for item, w in bucket.items.items())
    yield "}"


def _step(crush: Crush, step: RuleStep) -> str:
    if step.op == "take":
        return f"take {_name(step.number)}"
    if step.op.startswith("choose"):
        return f"{step.op.replace('_', ' ')} {step.number} type t{crush.types.index(step.type)}"
    return "emit" if step.op == "emit" else f"{step.op} {step.number}"


def _weights(buckets: Mapping[int, Bucket], weight_set: WeightSet) -> Iterator[str]:
    for id_, positions in weight_set.items():
        if items := buckets[id_].items:
            rows = (" ".join(_weight(each.get(item, 0)) for item in items) for each in positions)
            yield f"{{ bucket_id {id_} weight_set [ {' '.join(f'[ {row} ]' for row in rows)} ] }}"
