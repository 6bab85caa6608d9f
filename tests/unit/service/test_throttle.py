import pytest

from capacity_reporter.service.throttle import throttled_seconds


@pytest.mark.parametrize(
    ("membership", "stat_file", "content", "expected"),
    [
        ("0::/system.slice/a.service", "system.slice/a.service", "throttled_usec 1500000", 1.5),
        ("5:memory:/\n4:cpu,cpuacct:/a", "cpu,cpuacct/a", "throttled_time 2500000000", 2.5),
        ("4:cpu:/docker/abc", "cpu", "nr_periods 7\nthrottled_time 1000000000", 1),
        ("0::/", "", "usage_usec 12", None),
    ],
    ids=["v2", "v1", "v1 in a container", "no CPU controller"],
)
def test_the_process_s_own_cgroup_is_read(tmp_path, membership, stat_file, content, expected):
    files = {"proc/self/cgroup": membership, f"sys/fs/cgroup/{stat_file}/cpu.stat": content}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(text + "\n")
    assert throttled_seconds(tmp_path) == pytest.approx(expected)
