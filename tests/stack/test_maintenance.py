from tests.support.maintenance import Maintenance, Stop, seeded_stops


def test_the_true_numbers_are_back_soon_after_each_server_s_stop(cloud, ceph):
    """The short form. It takes two clean stops of the scheduler to break a connection for good."""
    others = {s.server: s._replace(seconds=1) for s in seeded_stops(0) if s.server != "scheduler"}
    Maintenance(cloud, ceph).run([*[Stop("scheduler", 6, is_clean=True)] * 2, *others.values()])
