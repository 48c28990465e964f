"""The machine as allocation sees it: the usable GPUs, the driver's readings and the ledger, joined."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import NamedTuple

from accelprobe.allocation.entries import HOLD, WAIT, Entry
from accelprobe.allocation.ledger import VARIABLE, Ledger
from accelprobe.allocation.request import Request
from accelprobe.allocation.rooms import SELF, Room, room_on
from accelprobe.collect import processes
from accelprobe.collect.machine import Machine
from accelprobe.collect.reading import Reading
from accelprobe.errors import AcceleratorError
from accelprobe.probe import live
from accelprobe.resolve import place
from accelprobe.sizes import format_size
from accelprobe.text import plural

TICKET = "ACCELPROBE_RESERVATION"


class View(NamedTuple):
    rooms: list[Room]
    holds: list[Entry]
    waiters: list[Entry]
    parent: Entry | None  # the reservation that this process runs under


class Floor:
    def __init__(self, request: Request | None = None) -> None:
        self.inventory = live.current_inventory(needs_capability=bool(request and request.capability))
        self.devices = self.inventory._gpus
        self.ledger = Ledger()
        self.sampler = live.sampler_for(self.inventory, self.devices, Machine(), load=False)

    def __enter__(self) -> Floor:
        return self

    def __exit__(self, *_: object) -> None:
        self.sampler.close()

    def queue(self, entries: Sequence[Entry]) -> View:
        """Inside a reservation, jobs share that reservation among themselves, and outsiders see only the whole."""
        live_holds = {entry.ticket: entry for entry in entries if entry.state == HOLD}
        parent = live_holds.get(os.environ.get(TICKET, ""))
        held = {share["key"] for share in parent.facts.get("shares", ())} if parent else set()
        parent = parent if any(device._key in held for device in self.devices) else None
        peers = [entry for entry in entries if live_holds.get(entry.facts.get("parent") or "") is parent]
        return View([], [e for e in peers if e.state == HOLD], [e for e in peers if e.state == WAIT], parent)

    def view(self, readings: Sequence[Reading], entries: Sequence[Entry], pid: int | None = None) -> View:
        view = self.queue(entries)
        owners = _owners({one for reading in readings for one in reading.get("processes") or ()}, view.holds, pid)
        held = {share["key"] for share in view.parent.facts.get("shares", ())} if view.parent else None
        pairs = [pair for pair in zip(self.devices, readings) if held is None or pair[0]._key in held]
        return view._replace(rooms=[room_on(*pair, view.holds, owners, view.parent) for pair in pairs])

    def look(self, pid: int | None = None) -> tuple[list[Reading], View]:
        """The driver is read before the ledger: a job that starts in between then counts in full."""
        readings = self.sampler.read()
        return readings, self.view(readings, self.ledger.entries(), pid)

    def candidates(self, request: Request, rooms: Sequence[Room]) -> list[Room]:
        """Those that could ever serve. Raises where they are too few."""
        admitted = [room for room in rooms if request.admits(room.device) and not room.lost]
        able = [room for room in admitted if room.could_ever_take(request.memory_mib)]
        vendors = [room.device.vendor for room in able]
        if any(vendors.count(vendor) >= request.gpus for vendor in vendors):
            return able
        diagnosis = self.inventory.diagnosis
        sizes = sorted((room.capacity_mib or 0 for room in admitted), reverse=True)
        if not self.devices:
            offer = diagnosis.verdict
        elif request.memory_mib and len(sizes) >= request.gpus > len(able):
            size = sizes[request.gpus - 1]
            offer = f"the largest size on offer is {format_size(size)}" if size else "their memory cannot be read here"
        else:
            offer = f"{plural(len(able), 'usable device')} of {len(rooms)} would do"
            if request.gpus > 1:
                offer += ", and one job takes whole cards of one vendor, not MIG instances"
        if self.queue(self.ledger.entries()).parent:
            offer += f", inside the reservation that this process runs under ({TICKET})"
        if self.devices and diagnosis.is_fault:
            offer += f"; {diagnosis.verdict}"
        raise AcceleratorError(f"{request} can never fit: {offer}", diagnosis)

    def split_ledger_warning(self) -> str | None:
        """Singularity shares the host's /dev/shm. Other runtimes give each container its own."""
        container = place.container_of(self.inventory._snapshot)
        if not container or container.runtime in place.SINGULARITY_FAMILY:
            return None
        folder = self.ledger.folder if os.path.isdir(self.ledger.folder) else os.path.dirname(self.ledger.folder)
        if os.environ.get(VARIABLE) and os.path.isdir(folder) and os.stat(folder).st_dev != os.stat("/").st_dev:
            return None
        return (
            f"{self.ledger.folder} seems private to this container, so jobs outside it do not see these reservations; "
            f"mount the host's folder, and name it in {VARIABLE}"
        )


def _owners(pids: set[int], holds: Sequence[Entry], own_pid: int | None) -> dict[int, str | None]:
    """The reservation of each process. One that cannot be traced from here is left out."""
    here = processes.namespace()
    tickets = {hold.ticket for hold in holds}
    roots = {hold.facts.get("pid"): hold.ticket for hold in holds if hold.facts.get("pid_namespace") == here}
    elsewhere = any(hold.facts.get("pid_namespace") != here for hold in holds)
    owners: dict[int, str | None] = {}
    for pid in filter(processes.is_meant_here, pids):
        ticket = processes.variable_of(pid, TICKET) if holds else None
        if holds and ticket not in tickets:
            ticket = next((roots[ancestor] for ancestor in processes.lineage(pid) if ancestor in roots), None)
        if ticket or pid == own_pid:
            owners[pid] = ticket or SELF
        elif not (elsewhere or (holds and processes.is_in_a_container(pid))):
            owners[pid] = None
    return owners
