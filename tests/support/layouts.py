"""What each layout must give, worked out from the definitions and apart from the code.

The cluster: under root `default`, osd.0 to osd.2 are 10 TiB hdds and osd.3 is a 1 TiB ssd; under
root `archive`, osd.4 has 8 GiB. `tests/stack/test_layouts.py` builds each layout on it, and
`tests/unit/drivers/test_maps.py` replays the maps that were captured there. Both take the expected
placement, since a real mapping of so few placement groups is a matter of chance.
"""

import msgspec
import pytest

MIB, GIB, TIB = 2**20, 2**30, 2**40
# The usable capacity of one OSD, in GiB.
HDD, SSD = 10240 * 0.95, 1024 * 0.95

EXPECTED = {
    "worked_example": {
        "volumes": {
            "own_ratio": 1.5,
            "storage_ratio": 1.0,
            "virtual_usage_ratio": 1.5,
            "limited_by": "quota",
            "shares_disks_with": ["vms"],
        },
        "vms": {"own_ratio": 3.5 / 9.5, "storage_ratio": 1.0, "virtual_usage_ratio": 1.0},
    },
    "device_classes": {
        "fast": {"virtual_usage_ratio": 400 / SSD, "limiting_osd": 3, "shares_disks_with": []},
        "bulk": {"virtual_usage_ratio": 600 / (3 * HDD), "osd_count": 3},
    },
    # `anywhere` puts 100 of its 3,100 GiB on the ssd, and 1,000 on each hdd.
    "overlapping_roots": {
        "anywhere": {
            "own_ratio": 3100 / (3 * HDD + SSD),
            "storage_ratio": (100 + 400) / SSD,
            "limiting_osd": 3,
            "limited_by": "osd",
            "shares_disks_with": ["fast", "bulk"],
        },
        "fast": {"own_ratio": 400 / SSD, "storage_ratio": (100 + 400) / SSD},
        "bulk": {"storage_ratio": (1000 + 200) / HDD, "shares_disks_with": ["anywhere"]},
    },
    # One copy of 300 GiB goes to the ssd, and two to the hdds.
    "several_takes": {
        "hybrid": {"own_ratio": 300 / SSD, "storage_ratio": 300 / SSD},
        "bulk": {"storage_ratio": (2 * 300 + 600) / (3 * HDD)},
    },
    "erasure_coded": {
        "headers": {"provisioned_bytes": 1000 * GIB, "committed_bytes": 0, "storage_ratio": 0},
        "chunks": {
            "image_count": 0,
            "committed_bytes": 1000 * GIB,
            "overhead": 1.5,
            "virtual_usage_ratio": 1500 / (3 * HDD),
        },
    },
    # osd.0 is out and osd.1 is at half weight, so osd.2 gets two thirds of 600 GiB.
    "out_and_reweighted": {
        "bulk": {"own_ratio": 400 / HDD, "storage_ratio": 400 / HDD, "limiting_osd": 2},
    },
    # In MiB: RGW holds 256, CephFS 128, and a snapshot 64 beyond its image's size of 64.
    "uncovered_space": {
        "archived": {"virtual_usage_ratio": 64 / (8192 * 0.95 - 256 - 128 - 64)},
    },
    "thin_with_three_copies": {
        "thin": {
            "provisioned_bytes": 100 * GIB,
            "stored_bytes": float(GIB),
            "raw_used_bytes": 3.0 * GIB,
            "virtual_usage_ratio": 100 / HDD,
        },
    },
    "quotas": {
        "capped": {"virtual_usage_ratio": 1.5, "limited_by": "quota"},
        "lifted": {"quota_bytes": None, "own_ratio": 50 / SSD, "storage_ratio": 200 / SSD},
    },
}


def assert_as_expected(layout, pools, metadata_mib=0):
    """`metadata_mib` is that of osd.4, which is small enough for it to matter."""
    for name, expected in EXPECTED[layout].items():
        if name == "archived":
            expected = {key: 1 / (1 / ratio - metadata_mib / 64) for key, ratio in expected.items()}
        # RBD's own small objects, and the OSDs' metadata, take a little capacity too.
        close = {
            k: pytest.approx(v, rel=5e-4) if type(v) is float else v for k, v in expected.items()
        }
        assert {key: pools[name][key] for key in expected} == close, name
        assert pools[name]["complete"]


def as_json(pool):
    return msgspec.json.decode(msgspec.json.encode(pool))
