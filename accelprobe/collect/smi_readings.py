"""Readings from nvidia-smi, where NVML cannot be loaded. It has no utilisation by process."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from accelprobe.collect import smi, smi_xml
from accelprobe.collect.machine import Machine
from accelprobe.collect.reading import THROTTLE_BITS, Reading, Target
from accelprobe.collect.smi_xml import number, value

_POWER = [
    f"{block}/{name}"
    for block in ("gpu_power_readings", "power_readings")
    for name in ("power_draw", "average_power_draw", "instant_power_draw")
]


def read(machine: Machine, targets: Sequence[Target]) -> list[Reading]:
    # Naming the cards keeps a lost one elsewhere from ending the report.
    cards = ",".join(dict.fromkeys(target.uuid or str(target.number) for target in targets))
    text, failure = smi.run_tool(machine, smi.find(machine) or "nvidia-smi", "-q", "-x", "-i", cards)
    problem = failure["message"] if failure else " ".join(text[:200].split()) if "<" not in text else "no such card"
    readings: list[Reading] = [{"error": f"nvidia-smi: {problem}"} for _ in targets]
    for gpu, whole in smi_xml.top_level(text) if smi_xml.holds_report(text) else ():
        for position, target in enumerate(targets):
            if whole and gpu.tag == "gpu" and value(gpu, "uuid") == target.uuid:
                readings[position] = _reading(gpu, target)
    return readings


def _reading(gpu: Any, target: Target) -> Reading:
    instances = [one for one in gpu.findall("mig_devices/mig_device") if number(one, "index") == target.mig_slot]
    device = gpu if target.mig_slot is None or not instances else instances[0]
    if (number(device, "fb_memory_usage/total") is None and not target.unified) or (
        target.mig_slot is not None and not instances
    ):
        return {"error": "nvidia-smi gives no memory figures"}
    processes = {
        pid: number(process, "used_memory")
        for process in gpu.findall("processes/process_info")
        if (pid := number(process, "pid")) is not None
        and "C" in (value(process, "type") or "C")
        and (target.mig_slot is None or number(process, "gpu_instance_id") == target.gpu_instance)
    }
    reasons = [*gpu.findall("clocks_event_reasons/*"), *gpu.findall("clocks_throttle_reasons/*")]
    active = {reason.tag.partition("_reason_")[2] for reason in reasons if value(reason, ".") == "Active"}
    return {
        "total_mib": number(device, "fb_memory_usage/total"),
        "free_mib": number(device, "fb_memory_usage/free"),
        "reserved_mib": number(device, "fb_memory_usage/reserved"),
        "processes": processes,
        "utilization": number(device, "utilization/gpu_util"),
        "memory_utilization": number(device, "utilization/memory_util"),
        "power_w": number(gpu, *_POWER),
        "temperature_c": number(gpu, "temperature/gpu_temp"),
        "throttle": sum(THROTTLE_BITS.get(name, 0) for name in active) if reasons else None,
    }
