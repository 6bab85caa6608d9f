"""A running server's disks as its guest sees them. With no guest system, QEMU's monitor acts."""

import re
import threading
from collections import defaultdict
from xml.etree import ElementTree

import libvirt_qemu

from tools.sandbox.openstack.compute import ComputeHost
from tools.sandbox.openstack.content import MIB, Write
from tools.sandbox.processes import SandboxError

# QEMU holds each request in memory, and its monitor does nothing else meanwhile.
_REQUEST_BYTES = 32 * MIB
_locks: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)


class Guest:
    """A disk is named by its volume's id, or by None for a root disk that is Nova's own.

    Requests enter QEMU where the guest's would, so they pass its cache and any copy under way.
    """

    def __init__(self, host: ComputeHost, server_id: str) -> None:
        self.domain = host.libvirt.lookupByUUIDString(server_id)
        self._log = host.logs / f"{self.domain.name()}.log"
        self._lock = _locks[server_id]

    def write(self, volume_id: str | None, write: Write) -> None:
        """Return once the disk has acknowledged it as durable."""
        for span in _spans(write):
            self._request(volume_id, f"write -f -P {write.byte} {span}", done="wrote")

    def holds(self, volume_id: str | None, write: Write) -> bool:
        answers = (self._request(volume_id, f"read -P {write.byte} {s}") for s in _spans(write))
        return not any("Pattern verification failed" in answer for answer in answers)

    def read(self, volume_id: str | None, offset: int, length: int) -> bytes:
        """For a few KiB, since it comes as a hex dump. `holds` checks more."""
        dump = self._request(volume_id, f"read -v {offset} {length}")
        return bytes.fromhex("".join(re.findall(r"^\w{8,}:  ((?:\w\w ){1,16})", dump, re.M)))

    def open_image(self, volume_id: str | None) -> str:
        """The `pool/name` of the RBD image behind that disk."""
        return self._attribute(volume_id, "source")

    def copy_progress(self, volume_id: str) -> float | None:
        """From 0 to 1, or None while QEMU is not copying that disk."""
        job = self.domain.blockJobInfo(self._attribute(volume_id, "target", "dev"))
        return job["cur"] / max(job["end"], 1) if job else None

    def power_off(self) -> None:
        """Without Nova, as when the guest shuts itself down."""
        self.domain.destroy()

    def _attribute(self, volume_id: str | None, element: str, name: str = "name") -> str:
        for disk in ElementTree.fromstring(self.domain.XMLDesc()).iterfind("devices/disk"):
            if disk.findtext("serial") == volume_id and (found := disk.find(element)) is not None:
                return found.attrib[name]
        raise SandboxError(f"{self.domain.name()} has no disk {volume_id or 'of its own'}")

    def _request(self, volume_id: str | None, request: str, done: str = "read") -> str:
        """QEMU prints the outcome to its log, not to the monitor."""
        command = f'qemu-io -d {self._attribute(volume_id, "alias")} "{request}"'
        flags = libvirt_qemu.VIR_DOMAIN_QEMU_MONITOR_COMMAND_HMP
        with self._lock, self._log.open(errors="replace") as log:
            log.seek(0, 2)
            answer: str = libvirt_qemu.qemuMonitorCommand(self.domain, command, flags) + log.read()
        if not re.search(rf"^{done} (\d+)/\1 bytes", answer, re.M):
            raise SandboxError(f"{command} failed: {answer}")
        return answer


def _spans(write: Write) -> list[str]:
    offsets = range(write.offset, write.end, _REQUEST_BYTES)
    return [f"{offset} {min(_REQUEST_BYTES, write.end - offset)}" for offset in offsets]
