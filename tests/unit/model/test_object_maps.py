"""Against a model in which each write makes a new version of an object."""

import itertools
import random
import struct

import pytest

from capacity_reporter.model.description import RbdSnapshot
from capacity_reporter.model.object_map import ObjectMap, Objects, snapshot_use


def encoded(states):
    padded = [*states, 3, 3, 3]
    data = bytes(
        sum(padded[at + n] << 6 - 2 * n for n in range(4)) for at in range(0, len(states), 4)
    )
    return struct.pack("<I6xQ", 14, len(states)) + data + b"footer"


def decoded(states):
    return ObjectMap.decode(encoded(states), Objects.of(len(states), 1))


@pytest.mark.parametrize("seed", range(40))
def test_removing_snapshots_frees_the_versions_that_nothing_else_has(seed):
    chance, numbers = random.Random(seed), itertools.count(1)
    head, held, maps = [None] * 9, {}, []
    for id_ in (3, 4, 8, 9, 20, None):
        before, size = head, chance.randint(5, 13)
        head = [*head, *[None] * size][:size]
        for at in chance.sample(range(size), 3):
            head[at] = next(numbers) if chance.random() < 0.8 else None
        held[id_] = set(head) - {None}
        states = [0 if v is None else 3 if v in before else 1 for v in head]
        maps.append((id_ and RbdSnapshot(id_, "s", size), decoded(states)))
    use = snapshot_use(maps)

    def freed(ids):
        everything = set().union(*held.values())
        return len(everything.difference(*(held[id_] for id_ in held.keys() - ids)))

    assert use.held_bytes == freed(held.keys() - {None})
    assert use.own_bytes == {id_: freed([id_]) for id_ in held if id_}
    removed = chance.sample(sorted(use.written_bytes), 4)
    shares = use.freed_by(removed, first=removed[:2])
    order = sorted(removed[:2]) + sorted(removed[2:])
    assert list(itertools.accumulate(map(shares.get, order))) == [
        freed(order[:n]) for n in (1, 2, 3, 4)
    ]


def test_a_map_that_is_missing_or_too_short_says_nothing():
    data, objects = encoded([1] * 40), Objects.of(40, 1)
    assert ObjectMap.decode(data, objects).existing.bit_count() == 40
    assert [ObjectMap.decode(cut, objects) for cut in (None, b"", data[:17], data[:27])] == [
        None
    ] * 4
    assert ObjectMap.decode(data, Objects.of(41, 1)) is None
