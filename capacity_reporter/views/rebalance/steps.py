"""For a volume that stays, the next step that would let it move."""

from capacity_reporter.model.cinder import Volume
from capacity_reporter.model.nova import Server
from capacity_reporter.text import named
from capacity_reporter.views.rebalance.facts import Facts
from capacity_reporter.views.rebalance.reasons import Left, Reason

_DETACH = "Detach the volume."
_RECOVER = "Wait for it. If it is stuck, see Recovery in docs/rebalance.md."
_HOW_TO_DISABLE = "docs/rebalance.md says how, and how to enable it again."
# A volume's owner can take these.
_FOR_THE_OWNER = {
    Reason.IN_GROUP: "Take the volume out of its group.",
    Reason.REPLICATED: "Give the volume a type that is not replicated.",
    Reason.BEING_CLONED: "Wait until its clone is available.",
    Reason.HAS_CLONES: "Move or delete its clones first.",
    Reason.MULTIATTACH: "Detach the volume from every server.",
    Reason.NOT_NOVA: _DETACH,
    Reason.UNTESTED_HYPERVISOR: _DETACH,
    Reason.UEFI: _DETACH,
}
_FOR_THE_OPERATOR = {
    Reason.EXCLUDED: "Remove the flag that excludes it.",
    Reason.MIGRATING: _RECOVER,
    Reason.TWO_IMAGES: "See Recovery in docs/rebalance.md.",
    Reason.ATTACHED: "Add --live.",
    Reason.FULL_COPY: "Add --allow-full-copies.",
    Reason.OTHER_CLUSTER: "Add --between-clusters.",
    Reason.NO_DESTINATION: "Add --retype, or enable a backend that takes its type.",
    Reason.DOES_NOT_FIT: "Make room, or raise the limit.",
    Reason.FREES_NOTHING: "Leave it, or give its image a valid object map.",
    Reason.SOURCE_DOWN: "Start or thaw its backend.",
    Reason.NOT_COUNTED: "Mend what the plan calls incomplete, as with a key that reads every pool.",
    Reason.NO_IMAGE: "Run `capacity-reporter audit`.",
    Reason.OTHER_SIZE: "Run `capacity-reporter audit`.",
    Reason.HAS_RBD_SNAPSHOT: (
        "Remove its RBD snapshots, once nobody needs them. Without a backup's, the next backup of "
        "the volume must be a full one."
    ),
    Reason.LEFTOVER_SNAPSHOT: "Remove the leftover snapshot.",
    Reason.HOLDS_IMAGE: "Delete the cache's volume, or move the image to another store of Glance.",
    Reason.MIRRORED: "Turn its image's mirroring and journaling off, and on again afterwards.",
    Reason.IN_RBD_GROUP: "Take its image out of the RBD group.",
    Reason.NOVA_UNKNOWN: "Use a login that may list all of Nova's servers.",
    Reason.COMPUTE_DOWN: "Start nova-compute on its server's host.",
    Reason.OTHER_GEOMETRY: "Add a backend with the same disk_geometry.",
    Reason.RETYPE_REFUSED: "Choose another type, or change what this one allows.",
    Reason.RETYPE_ELSEWHERE: f"Disable that backend for the time of the drain. {_HOW_TO_DISABLE}",
    Reason.RETYPE_SAME: "Leave out the --retype of its type.",
    Reason.NOT_RBD: "Move it with `openstack volume migrate`, if its driver can.",
    Reason.NOT_CONFIGURED: "Add --host-config for its backend's host and for the destination's.",
    Reason.COPIES_CLONES: f"Disable its backend for the time of the moves. {_HOW_TO_DISABLE}",
    Reason.HINTS: "Add --ignore-hints, with --exclude-volume for those that must stay.",
    Reason.OVER_QUOTA: "Raise the project's quota of the new type.",
}
_ON_THE_SERVER = {
    "SHUTOFF": "Start",
    "ACTIVE": "Start",
    "PAUSED": "Unpause",
    "SUSPENDED": "Resume",
    "SHELVED": "Unshelve",
    "SHELVED_OFFLOADED": "Unshelve",
    "RESCUE": "Unrescue",
    "VERIFY_RESIZE": "Confirm the resize of",
    "SOFT_DELETED": "Restore or force-delete",
}
_OTHERWISE = "Copy its data to a new volume on another backend, and delete it."


def next_step(facts: Facts, volume: Volume, left: Left, server: Server | None) -> str:
    reason = left.reason
    if reason is Reason.HAS_SNAPSHOT:
        snapshots = facts.snapshots.get(volume.id, ())
        names = ", ".join(named(snapshot.id, snapshot.name) for snapshot in snapshots)
        return f"Delete its snapshots: {names}." if names else "Delete its snapshots."
    if server:
        name, verb = f"server {named(server.id, server.name)}", _ON_THE_SERVER.get(server.status)
        is_shelved = reason is Reason.BUSY and verb == "Unshelve"
        if reason is Reason.SERVER_NOT_RUNNING or is_shelved:
            return f"{verb or 'Repair'} {name}."
        if reason is Reason.SERVER_LOCKED:
            return f"Unlock {name}."
        if reason is Reason.SERVER_BUSY:
            return f"Wait until {name} has finished {server.task_state}."
    if reason is Reason.BUSY:
        return f"Wait until it is no longer {volume.status}, or repair it."
    if reason is Reason.ENCRYPTED and volume.is_attached:
        return _DETACH
    return _FOR_THE_OWNER.get(reason) or _FOR_THE_OPERATOR.get(reason) or _OTHERWISE
