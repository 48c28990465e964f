"""Choosing without reserving."""

from __future__ import annotations

import os
import time
from collections.abc import Sequence
from dataclasses import replace

from accelprobe.allocation import planning
from accelprobe.allocation.floor import Floor
from accelprobe.allocation.queueing import check_timeout
from accelprobe.allocation.request import make_request
from accelprobe.errors import ReservationTimeout
from accelprobe.logs import warn
from accelprobe.probe import live
from accelprobe.resolve.model import UsableDevice
from accelprobe.sizes import format_size

_POLL_SECONDS = 0.25


def pick(
    gpus: int = 1,
    memory: str | int | None = None,
    *,
    prefer: str = "free",
    cards: str | Sequence[str | int] = (),
    model: str | None = None,
    compute_capability: str | float | None = None,
    vendor: str | None = None,
    wait: bool = False,
    timeout: float | None = None,
) -> tuple[UsableDevice, ...]:
    """The devices with the most room, or the `first` or `last` that fit. Raises AcceleratorError when none does.

    It leaves others' reservations alone but makes none, so two callers can get the same card.
    """
    request = make_request(
        gpus, memory, prefer=prefer, cards=cards, model=model, compute_capability=compute_capability, vendor=vendor
    )
    check_timeout(timeout)
    deadline = time.monotonic() + (timeout if timeout is not None else float("inf") if wait else 0)
    told = False
    with Floor(request) as floor:
        while True:
            rooms = floor.candidates(request, floor.look(os.getpid())[1].rooms)
            fitting = [room for room in rooms if room.takes(request.memory_mib or 0)]
            if chosen := planning.best(fitting, gpus, prefer):
                return tuple(replace(room.device, memory_free_mib=room.free_mib) for room in chosen)
            most = format_size(max(room.room_mib or 0 for room in rooms))
            situation = f"{len(fitting)} of {len(rooms)} devices have room, and the most on one is {most}"
            if time.monotonic() >= deadline:
                raise ReservationTimeout(f"no room for {request}: {situation}", floor.inventory.diagnosis)
            if not told:
                warn(f"waiting for {request}: {situation}")
                told = True
            time.sleep(_POLL_SECONDS)


def free_memory() -> list[int | None]:
    """The free MiB of each usable GPU, in the order that CUDA will number them."""
    inventory = live.current_inventory(needs_cuda_order=True)
    order = {bus: position for position, bus in enumerate(inventory._cuda_order)}
    gpus = inventory._gpus
    gpus.sort(key=lambda device: order.get(device.card.pci_bus_id or "", len(order)))
    return [device.memory_free_mib for device in gpus]
