"""What the old cloud's history made, for a test to judge owners and checksums by."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from tools.sandbox.openstack.content import Write

Kind = Literal["volume", "snapshot", "backup", "server", "image"]
LeakKind = Literal["deleted_parent", "clone_snapshot", "backup_snapshot"]


class Rbd(NamedTuple):
    """An RBD image, or a snapshot of it."""

    pool: str
    name: str
    snapshot: str | None = None


@dataclass(eq=False)
class Thing:
    kind: Kind
    id: str
    name: str
    project: str
    project_id: str
    age_days: int
    # Where the history left its data. None for a server that has no disk of Nova's.
    rbd: Rbd | None
    # All that it holds, with what it inherited: `content.expected_checksum` takes this.
    writes: list[Write]
    # The server that a volume is attached to.
    server_id: str | None = None
    # Since it was last written or detached.
    idle_days: int = 0
    deleted: bool = False


@dataclass(frozen=True)
class Leak:
    """What stays in Ceph for good, though what it was made for is deleted."""

    kind: LeakKind
    rbd: Rbd
    project_id: str


@dataclass
class Record:
    made: list[Thing] = field(default_factory=list)
    leaks: list[Leak] = field(default_factory=list)

    def things(self, kind: Kind | None = None) -> Iterator[Thing]:
        """Those that were not deleted. A soft-deleted server is among them."""
        return (thing for thing in self.made if not thing.deleted and kind in (None, thing.kind))

    def named(self, name: str) -> Thing:
        [thing] = (thing for thing in self.made if thing.name == name)
        return thing
