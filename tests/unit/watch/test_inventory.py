"""The real inventory, on images in memory and a clock that the test moves."""

import random

import pytest

from capacity_reporter.exception import AccessDenied
from capacity_reporter.model.census import ImageRecord, Place
from capacity_reporter.model.count import Change
from capacity_reporter.watch.budget import Cost
from capacity_reporter.watch.driver import Unreadable
from capacity_reporter.watch.inventory import Inventory
from capacity_reporter.watch.listing import WHOLE_LISTING_IMAGES, listing_seconds
from tests.support.memory_driver import NO_HEADER, MemoryPool
from tests.support.scheduling import volume_id

POOL_ID, VOLUME = 7, volume_id(1)
NAME = f"volume-{VOLUME}"


class Watched(MemoryPool):
    def __init__(self, **options):
        super().__init__()
        self.now = 100.0
        self.inventory = Inventory(POOL_ID, clock=lambda: self.now, **options)

    def count(self, after=2, reads=0, paced=False, rereads=None, **publishing):
        self.now += after
        self.asked.clear()
        list(self.inventory.check(self, paced))
        list(self.inventory.sweep(self, reads, rereads))
        self.inventory.publish(**publishing)
        return self.inventory.count


@pytest.fixture
def pool():
    return Watched()


def totals(count):
    return count.image_count, count.provisioned_bytes, count.trash_bytes, count.committed_bytes


def one_of_every_kind(pool):
    pool.put("a", 1)
    pool.put("a", 2, "тома", namespace="tenant")
    pool.put("b", 4, data_pool_id=0)
    pool.put("c", 8, place=Place.TRASH)
    pool.put("d", 16, place=Place.REMOVING, data_pool_id=0)
    pool.put("e", 32, place=Place.MIGRATION_SOURCE)
    pool.put("f", 0)


@pytest.mark.parametrize(
    ("options", "committed"), [({}, {7: 11, 0: 20}), ({"count_trash": False}, {7: 3, 0: 4})]
)
def test_every_kind_of_image_counts_once(options, committed):
    one_of_every_kind(pool := Watched(**options))
    assert totals(pool.count()) == (4, 7, 24, committed)
    assert len(pool.inventory) == 7


def test_the_images_behind_a_count(pool):
    one_of_every_kind(pool)
    pool.count()
    records = {(r.namespace, r.id): r for r in pool.inventory.records("f")}
    assert records["tenant", "a"] == ImageRecord("f", 7, "tenant", "a", "тома", 2, 7, Place.LISTED)
    assert records["", "d"] == ImageRecord("f", 7, "", "d", "d", 16, 0, Place.REMOVING)
    assert (len(records), records["", "f"].size_bytes) == (6, 0)


def test_the_images_can_be_gone_through_while_the_pool_changes(pool):
    one_of_every_kind(pool)
    pool.count()
    records = pool.inventory.records("f")
    next(records)
    pool.put("new", 1)
    pool.remove("c")
    pool.count()
    assert len(list(records)) == 5


@pytest.mark.parametrize("seed", range(3))
def test_after_random_changes_the_running_totals_equal_a_new_count(pool, seed):
    draw = random.Random(seed)
    for _ in range(150):
        namespace, id_ = draw.choice(["", "a", "ab"]), str(draw.randrange(12))
        if draw.random() < 0.3 and id_ in pool.images.get(namespace, ()):
            pool.remove(id_, namespace)
        else:
            fields = {"place": draw.choice(list(Place)), "data_pool_id": draw.choice([None, 3])}
            pool.put(id_, draw.randrange(50), draw.choice("xy"), namespace, **fields)
        pool.count(reads=2)
    anew = Watched()
    anew.images = pool.images
    assert totals(pool.count(reads=99)) == totals(anew.count())


def test_only_what_may_have_changed_is_read(pool):
    for number in range(1500):
        pool.put(str(number), 1)
    assert (pool.count().image_count, pool.inventory.check_cost) == (1500, Cost(2))
    pool.count()
    assert (pool.asked, pool.inventory.check_cost) == ({"namespaces": 1, "directory": 1}, Cost(3))
    pool.put("new", 1)
    pool.count()
    assert (pool.asked["entries"], pool.asked["headers"]) == (1501, 1)
    assert pool.inventory.check_cost == Cost(3 + 4 + 2, 1501)


@pytest.mark.parametrize("place", [place for place in Place if place is not Place.LISTED])
def test_a_trash_is_watched_only_while_it_holds_something(pool, place):
    pool.put("image", 1)
    pool.put("image", 2, namespace="tenant")
    pool.count()
    pool.put("image", 2, namespace="tenant", place=place)
    assert pool.count().provisioned_bytes == 1
    pool.count()
    assert (pool.asked["directory"], pool.asked["trash"]) == (2, 1)
    pool.remove("image", "tenant")
    assert (totals(pool.count()), len(pool.inventory)) == ((1, 1, 0, {POOL_ID: 1}), 1)
    pool.count()
    assert (pool.asked["directory"], pool.asked["trash"]) == (2, 0)


def test_a_paced_check_asks_for_the_namespaces_every_ten_seconds(pool):
    assert [pool.count(paced=True) and pool.asked["namespaces"] for _ in range(6)] == [
        1,
        0,
        0,
        0,
        0,
        1,
    ]


def test_a_namespace_that_goes_or_is_denied_takes_only_its_own_images(pool):
    for size, namespace in enumerate(("", "a", "ab", "b")):
        pool.put("image", 2**size, namespace=namespace)
    pool.count()
    del pool.images["a"]
    pool.denied = {"b"}
    count = pool.count()
    assert (count.provisioned_bytes, count.problems) == (5, ("namespace b may not be read",))
    pool.denied = set()
    assert (pool.count().provisioned_bytes, pool.count().problems) == (13, ())


def test_a_failed_check_leaves_the_last_good_count(pool):
    pool.put("a", 1)
    good, pool.denied = pool.count(), {""}
    with pytest.raises(AccessDenied):
        pool.count()
    assert pool.inventory.count is good
    assert good.checked_at == 102


def test_a_listing_that_breaks_off_is_made_again(pool):
    pool.count()
    pool.put("a", 1)
    steps = pool.inventory.check(pool)
    next(steps)
    steps.close()
    pool.images[""].clear()
    pool._versions.clear()
    assert pool.count().image_count == 0


def test_the_sweep_goes_round_evenly_and_says_how_old_its_oldest_read_is(pool):
    for id_ in "abcde":
        pool.put(id_, 1)
    pool.count()
    for id_ in "abcde":
        pool.put(id_, 2)
    counts = [pool.count(after=10, reads=2) for _ in range(5)]
    assert [count.provisioned_bytes for count in counts] == [7, 9, 10, 10, 10]
    assert [count.oldest_read_at for count in counts] == [100, 100, 112, 122, 132]
    pool.count(reads=50)
    assert pool.asked["headers"] == 5


def test_the_sweep_goes_on_when_the_images_ahead_of_it_are_deleted(pool):
    pool.put("a", 1)
    pool.put("b", 1)
    pool.count(reads=1)
    pool.remove("b")
    pool.put("a", 5)
    assert pool.count(reads=1).provisioned_bytes == 5


def test_an_empty_pool_has_no_old_read(pool):
    assert pool.count(after=500).oldest_read_at == 600


def test_a_young_image_is_read_again_five_times(pool):
    pool.put("old", 1)
    pool.count()
    pool.put("young", 1)
    pool.count()
    assert pool.inventory.young_count == 1
    seconds = [second for second in range(1, 60) if pool.count(after=1) and pool.asked["headers"]]
    assert (seconds, pool.inventory.young_count) == ([1, 3, 7, 15, 31], 0)


def test_young_images_are_read_within_their_allowance_and_only_the_newest_thousand(pool):
    pool.count()
    for number in range(1200):
        pool.put(f"{number:04}", 1)
    pool.count()
    assert pool.inventory.young_count == 1000
    for number in range(1200):
        pool.put(f"{number:04}", 2)
    assert [pool.count(rereads=400).provisioned_bytes for _ in range(3)] == [1600, 2000, 2200]
    assert pool.inventory.rereads == 400
    pool.remove("1199")
    pool.count()
    assert pool.inventory.young_count == 999


def test_an_image_is_named_only_if_it_stays_unreadable(pool):
    pool.put("late", NO_HEADER)
    pool.put("broken", Unreadable("has no readable size", is_gone=False), namespace="tenant")
    pool.put("binned", NO_HEADER, place=Place.TRASH)
    pool.put("going", NO_HEADER, place=Place.REMOVING)
    assert pool.count() is None
    assert pool.count(after=0.25) is None
    pool.put("late", 3)
    count = pool.count(after=0.25)
    assert totals(count) == (1, 3, 0, {7: 3})
    assert count.problems == (
        "image binned has no header",
        "image tenant/broken has no readable size",
    )
    pool.remove("binned")
    pool.put("broken", 1, namespace="tenant")
    assert pool.count().problems == ()


@pytest.mark.parametrize(("is_gone", "counted"), [(True, 0), (False, 5)])
def test_an_image_that_may_still_be_there_keeps_its_last_size(pool, is_gone, counted):
    pool.put("a", 5)
    pool.count()
    pool.put("a", Unreadable("is odd", is_gone))
    first, second = pool.count(reads=1), pool.count()
    assert (first.provisioned_bytes, first.problems) == (counted, ())
    assert second.problems == ("image a is odd",)


@pytest.mark.parametrize(("broken", "last"), [(20, "image 19 has no header"), (23, "and 3 more")])
def test_only_twenty_problems_are_named(pool, broken, last):
    for number in range(broken):
        pool.put(f"{number:02}", NO_HEADER)
    pool.count()
    assert pool.count().problems[19:][-1] == last
    assert len(pool.count().problems) == min(broken, 21)


def test_a_volume_s_changes_are_logged_and_then_forgotten(pool):
    pool.put("before", 1, f"volume-{volume_id(9)}")
    assert (pool.count().changes, pool.inventory.count.changes_since) == ({}, 102)
    pool.put("a", 5, NAME)
    pool.put("b", 5, "not a volume")
    assert pool.count().changes == {VOLUME: Change(5, 104)}
    pool.put("a", 5, f"volume-{volume_id(2)}")
    assert pool.count().changes == {VOLUME: Change(0, 106), volume_id(2): Change(5, 106)}
    pool.remove("a")
    assert pool.count().changes[volume_id(2)] == Change(0, 108)
    count = pool.count(after=299)
    assert (list(count.changes), count.changes_since) == ([volume_id(2)], 106)


@pytest.mark.parametrize("name", [NAME, f"{NAME}.deleted"])
def test_a_move_to_the_trash_or_cinder_s_rename_is_no_change_of_a_volume(pool, name):
    pool.put("a", 5, NAME)
    pool.count()
    pool.put("a", 5, name, place=Place.TRASH)
    assert (pool.count().trash_bytes, pool.inventory.count.changes) == (5, {})


@pytest.mark.parametrize("new_id", ["0", "z"])
def test_an_image_that_replaces_another_in_one_listing_is_the_volume_s_change(pool, new_id):
    pool.count()
    pool.put("old", 1000, NAME)
    pool.count()
    pool.remove("old")
    pool.put(new_id, 2, NAME)
    assert pool.count().changes[VOLUME].size_bytes == 2


def test_the_stated_bounds():
    bounds = [listing_seconds(n) for n in (WHOLE_LISTING_IMAGES, 12_001, 100_000, 1_000_000)]
    assert bounds == [5, 60, 60, 600]


class TestLargePool:
    IMAGES = 14_000

    @pytest.fixture
    def pool(self):
        pool = Watched()
        pool.put("other", 0, namespace="other")
        for number in range(self.IMAGES):
            pool.put(f"{number:05}", 1)
        assert pool.count(paced=True).provisioned_bytes == self.IMAGES
        return pool

    def test_a_change_anywhere_is_found_in_one_round_and_then_the_listing_rests(self, pool):
        pool.put("!first", 10)
        pool.remove("05000")
        pool.put("~last", 100)
        found = [
            (pool.count(paced=True).provisioned_bytes - self.IMAGES, pool.asked["expected"])
            for _ in range(5)
        ]
        pool.remove("00007")
        pool.count(after=0, paced=True)
        assert pool.inventory.check_cost.rolling_requests == 0
        pool.count(paced=True)
        assert pool.inventory.check_cost == Cost(4, 0, rolling_requests=4 * 5)
        pool.count()
        pool.count(paced=True)
        assert found == [(10, 4000), (9, 4000), (9, 4000), (109, 2000), (109, 0)]
        assert (pool.asked["entries"], pool.inventory.rolling_since) == (0, None)

    def test_a_change_behind_the_round_is_found_by_the_next(self, pool):
        pool.count(after=0, reads=self.IMAGES + 1)
        pool.remove("13000")
        assert pool.count(paced=True, reads=self.IMAGES).oldest_read_at == 102
        pool.remove("00001")
        counts = [pool.count(paced=True, reads=self.IMAGES) for _ in range(3)]
        assert (len(pool.inventory), pool.inventory.rolling_since) == (self.IMAGES, 110)
        assert [count.oldest_read_at for count in counts] == [102, 102, 104]
        # The sweep has found them gone, but only the listing can tell that from damage.
        assert {count.problems for count in counts} == {()}
        pool.count(paced=True)
        assert len(pool.inventory) == self.IMAGES - 1

    def test_new_images_are_found_at_once_next_to_a_hint_or_to_the_last_new_ones(self, pool):
        def found_at_once(*ids):
            before = pool.inventory.count.image_count
            for id_ in ids:
                pool.put(id_, 1)
            return pool.count(after=0.01, paced=True).image_count - before

        pool.hints = ["09000", "09100", "13990", "00003"]
        assert found_at_once("08873x", "09227x", "~", "!", "08871x", "09228x") == 4
        assert pool.asked["expected"] == 356 + 137 + 132
        pool.hints = []
        assert found_at_once("09300x", "11000x") == 2
        assert found_at_once("09400x", "~~", "!!") == 3
        assert (found_at_once(), pool.asked["entries"]) == (0, 0)

    def test_a_check_that_is_not_paced_lists_it_all(self, pool):
        pool.remove("13000")
        pool.count(paced=True)
        assert (pool.count().image_count, pool.inventory.rolling_since) == (self.IMAGES, None)

    def test_time_lost_to_a_fault_is_not_made_up_for_in_one_burst(self, pool):
        for number in range(self.IMAGES, 50_000):
            pool.put(f"{number:05}", 1)
        pool.count()
        pool.remove("00000")
        pool.count(after=3600, paced=True)
        assert 42_000 <= pool.asked["entries"] < 43_500


def test_a_volume_that_changes_again_is_the_last_to_be_forgotten(pool):
    pool.count()
    for number, size in ((1, 1), (2, 1), (1, 2)):
        pool.put(str(number), size, f"volume-{volume_id(number)}")
        count = pool.count(reads=2)
    assert list(count.changes) == [volume_id(2), volume_id(1)]


def test_the_delete_of_a_volume_from_before_the_log_is_a_change(pool):
    pool.put("a", 5, NAME)
    pool.put("A", 5, namespace="gone")
    pool.count()
    pool.remove("a")
    del pool.images["gone"]
    assert (pool.count().changes, len(pool.inventory)) == ({VOLUME: Change(0, 104)}, 0)


def test_the_first_image_in_a_pool_that_was_long_empty_has_its_true_age(pool):
    pool.count()
    emptiness_last_seen_at = pool.count(after=86_400).checked_at
    pool.put("a", 1)
    assert emptiness_last_seen_at <= pool.count().oldest_read_at <= pool.now
