"""`cinder.conf` as people write it, and the RBD backends in each: {name: (pool, user)}."""

RBD = "volume_driver = cinder.volume.drivers.rbd.RBDDriver"
PLAIN = f"""\
[DEFAULT]
host = node
enabled_backends = fast,slow
[fast]
{RBD}
rbd_pool = ssd
rbd_user = cinder
[slow]
{RBD}
"""
BOTH = {"node@fast": ("ssd", "cinder"), "node@slow": ("rbd", None)}

CASES = {
    "plain": (PLAIN, BOTH),
    "CRLF": (PLAIN.replace("\n", "\r\n"), BOTH),
    "quoted values": (PLAIN.replace("ssd", '"ssd"').replace("= node", "= 'node'"), BOTH),
    "spaces and a trailing comma": (PLAIN.replace("fast,slow", "fast ,  slow,  "), BOTH),
    "colons and comments": (PLAIN.replace("rbd_pool =", "; old\n# older\nrbd_pool:"), BOTH),
    "a # after a value is part of it": (
        PLAIN.replace("ssd", "ssd # new"),
        BOTH | {"node@fast": ("ssd # new", "cinder")},
    ),
    "section names in another case": (PLAIN.replace("[fast]", "[FAST]"), BOTH),
    "a backend named in capitals": (
        PLAIN.replace("fast", "Fast"),
        {"node@Fast": ("ssd", "cinder"), "node@slow": ("rbd", None)},
    ),
    "a repeated section": (
        PLAIN.replace("ssd", "old") + "[fast]\nrbd_pool = ssd\n",
        BOTH,
    ),
    "variables": (
        PLAIN.replace("rbd_pool = ssd", "rbd_pool = $host-${rbd_user}-$default_volume_type$$")
        + "[DEFAULT]\ndefault_volume_type = gold\n",
        BOTH | {"node@fast": ("node-cinder-gold$", "cinder")},
    ),
    "backend_defaults": (
        PLAIN.replace(RBD, "") + f"[backend_defaults]\n{RBD}\nrbd_user = shared\n",
        BOTH | {"node@slow": ("rbd", "shared")},
    ),
    "rbd options in DEFAULT are not inherited": (PLAIN + "[DEFAULT]\nrbd_user = x\n", BOTH),
    "backend_host": (
        PLAIN + "backend_host = rbd:volumes\n",
        {"node@fast": ("ssd", "cinder"), "rbd:volumes@slow": ("rbd", None)},
    ),
    "cluster": (
        PLAIN + "[DEFAULT]\ncluster = pair\n",
        {"pair@fast": ("ssd", "cinder"), "pair@slow": ("rbd", None)},
    ),
    "other drivers": (
        PLAIN.replace("fast,slow", "lvm,fast,slow,nfs")
        + "[lvm]\nvolume_group = vg\n[nfs]\nvolume_driver = cinder.volume.drivers.nfs.NfsDriver\n"
        + f"[disabled]\n{RBD}\n",
        BOTH,
    ),
    "our subclass": (
        PLAIN + "volume_driver = capacity_reporter_rbd.cinder_driver.VirtualUsageRBDDriver\n",
        BOTH,
    ),
    "a site's own subclass": (
        PLAIN + "[fast]\nvolume_driver = tests.support.drivers.site_driver.SiteDriver\n",
        BOTH,
    ),
}
