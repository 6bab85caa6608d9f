"""What to tell the operator when a move did not go as planned. No guess is stated as a fact."""

from collections.abc import Mapping

from capacity_reporter.moving.clearance import Clearance
from capacity_reporter.moving.mover import advice_on
from capacity_reporter.text import human_bytes

_RECOVERY = '"Recovery of a live move" in docs/live.md'
_SEE_THE_LOGS = "The log of cinder-scheduler or cinder-volume says why."
# The guest goes on writing between our last look at the source and our first at the copy.
_MOST_NEW_BYTES = 64 * 2**20
_MOST_HOLES_FILLED = 0.1
NOVA_WAS_NOT_ASKED = (
    "Nova never took the request, and the volume is where it was. Check that [nova] in "
    f"cinder-volume's cinder.conf has a user with the service or the admin role. {_SEE_THE_LOGS}"
)


def how_to_thin(spec: str) -> str:
    return (
        f"To thin it, run `fstrim` in the guest, or `rbd sparsify {spec}` while it is not in use."
    )


def thickness(spec: str, size_bytes: int, expected_bytes: int, arrived_bytes: int | None) -> str:
    """A fault if a copy that should have kept the image's holes did not. Otherwise nothing."""
    if arrived_bytes is None:
        return f"Whether it stayed thin is unknown, as {spec} has no object map; see `rbd du`."
    allowed = max(_MOST_NEW_BYTES, _MOST_HOLES_FILLED * (size_bytes - expected_bytes))
    if arrived_bytes - expected_bytes <= allowed:
        return ""
    return (
        f"It was expected to stay thin, at {human_bytes(expected_bytes)}, but "
        f"{human_bytes(arrived_bytes)} arrived. {how_to_thin(spec)}"
    )


def after_driver_s_copy(clearance: Clearance, has_ended: bool) -> str:
    return f"{_SEE_THE_LOGS} " * has_ended + advice_on(clearance)


def after_generic_copy(source: str, target: str | None, has_ended: bool) -> str:
    if has_ended and not target:
        return f"{_SEE_THE_LOGS} The volume is whole in {source}, and nothing was left behind."
    return (
        f"Its data is in {source}, and a copy may be in {target or 'a target volume'}: remove "
        'neither before you read "Recovery of a retype" in docs/live.md.'
    )


def after_live_copy(is_open: Mapping[str, bool], server_id: str, has_ended: bool) -> str:
    """`is_open` has the source's `pool/image` first, and then that of the copy, if there is one."""
    (source, has_source), *copies = is_open.items()
    if not copies:
        if has_ended:
            return (
                f"The volume is still in {source}, and nothing was left behind. `openstack "
                f"server event list {server_id}` and the log of nova-compute say why."
            )
        state = f"The guest has {source} open" if has_source else f"Nobody has {source} open"
        return f"{state}, and there is no copy. Read {_RECOVERY}."
    [(target, has_target)] = copies
    if has_target and not has_source:
        return (
            f"QEMU has switched to the copy: the guest has {target} open, and its newest data is "
            f"only there, while Cinder's records name {source}. Do not stop or reboot server "
            f"{server_id}, and remove nothing, before you read {_RECOVERY}."
        )
    if has_source:
        state = f"The guest has {source} open, and has not switched to the copy {target}"
    else:
        state = f"The guest has neither {source} nor {target} open, so which is newer is unknown"
    return f"{state}. Remove neither before you read {_RECOVERY}."
