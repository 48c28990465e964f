"""What a sampler is asked about, and what it answers."""

from __future__ import annotations

from typing import NamedTuple, TypedDict


class Target(NamedTuple):
    vendor: str
    uuid: str | None
    number: int | None  # as nvidia-smi counts
    bus: str | None
    mig_slot: int | None = None
    gpu_instance: int | None = None
    unified: bool = False
    kfd_id: int | None = None
    partitions: int = 1


class Reading(TypedDict, total=False):
    """One look at one device. A key that is missing or None is unknown."""

    error: str
    lost: bool
    total_mib: int | None
    free_mib: int | None
    reserved_mib: int | None  # the driver's own share
    processes: dict[int, int | None] | None  # MiB by process id
    process_load: dict[int, tuple[float, float]] | None
    utilization: float | None
    memory_utilization: float | None
    power_w: float | None
    temperature_c: float | None
    throttle: int | None  # NVML's bits


THROTTLE_BITS = {
    "sw_power_cap": 0x4,
    "hw_slowdown": 0x8,
    "sw_thermal_slowdown": 0x20,
    "hw_thermal_slowdown": 0x40,
    "hw_power_brake_slowdown": 0x80,
}


def used_mib(reading: Reading) -> int | None:
    total, free = reading.get("total_mib"), reading.get("free_mib")
    if total is None or free is None:
        return None
    used = total - free - (reading.get("reserved_mib") or 0)
    return used if used > 2 else 0  # rounding leaves the three figures a MiB or two apart
