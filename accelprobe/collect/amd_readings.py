"""Readings of an AMD card, from sysfs. The kernel has memory by process, but no utilisation."""

from __future__ import annotations

from accelprobe.collect import pci
from accelprobe.collect.amd import KFD
from accelprobe.collect.machine import Machine
from accelprobe.collect.reading import Reading, Target


def read(machine: Machine, target: Target) -> Reading:
    home = f"{pci.DEVICES}/{target.bus}"
    processes = _processes(machine, target)
    total, used = (machine.number(f"{home}/mem_info_vram_{name}") for name in ("total", "used"))
    if not machine.exists(home):
        return {"error": "the card has left the bus", "lost": True}
    sensors = f"{home}/hwmon/{next(iter(machine.names_in(f'{home}/hwmon')), '')}"
    microwatts = machine.number(f"{sensors}/power1_average") or machine.number(f"{sensors}/power1_input")
    millidegrees = machine.number(f"{sensors}/temp1_input") or machine.number(f"{sensors}/temp2_input")
    reading: Reading = {
        "processes": processes,
        "power_w": microwatts and microwatts / 1e6,
        "temperature_c": millidegrees and millidegrees / 1000,
    }
    if total and used is not None:
        share = (total >> 20) // target.partitions
        # The kernel counts a partitioned card's memory as one.
        own = sum(size or 0 for size in processes.values()) if processes and target.partitions > 1 else 0
        free = (max(0, total - used) >> 20) if target.partitions == 1 or processes is not None else None
        reading["total_mib"] = share
        reading["free_mib"] = max(
            0, share - (used >> 20) // target.partitions if free is None else min(free, share - own)
        )
    if target.partitions == 1:
        reading["utilization"] = machine.number(f"{home}/gpu_busy_percent")
        reading["memory_utilization"] = machine.number(f"{home}/mem_busy_percent")
    return reading


def _processes(machine: Machine, target: Target) -> dict[int, int | None] | None:
    if not machine.exists(f"{KFD}/proc"):
        return None
    pids = filter(str.isdecimal, machine.names_in(f"{KFD}/proc"))
    sizes = {int(pid): machine.number(f"{KFD}/proc/{pid}/vram_{target.kfd_id}") for pid in pids}
    return {pid: size >> 20 for pid, size in sizes.items() if size}
