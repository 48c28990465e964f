"""Reads the same devices again and again. A hang or a crash costs a reading, and never reaches the caller."""

from __future__ import annotations

import time
from collections.abc import Sequence

from accelprobe.collect import nvml
from accelprobe.collect.host import system_memory
from accelprobe.collect.machine import Machine
from accelprobe.collect.reading import Reading, Target
from accelprobe.collect.worker import Worker

_RUNNING_PATIENCE = 5.0  # for a driver that has already started
_QUARANTINE = 10.0


class Sampler:
    def __init__(self, machine: Machine, source: str | None, targets: Sequence[Target], load: bool) -> None:
        self._machine, self._source, self._targets, self._load = machine, source, targets, load
        self._nvidia = [target for target in targets if target.vendor == "nvidia"]
        self._worker: Worker | None = None
        self._shunned: dict[int, tuple[float, str]] = {}  # until when, and why

    def read(self) -> list[Reading]:
        """One for each target."""
        self._machine.restart_clock()
        nvidia = iter(self._read_nvidia() if self._nvidia else ())
        readings = [next(nvidia) if one.vendor == "nvidia" else self._read_other(one) for one in self._targets]
        for target, reading in zip(self._targets, readings):
            if target.unified:
                reading["total_mib"], reading["free_mib"] = system_memory(self._machine)
        return readings

    def close(self) -> None:
        """A later `read` starts it again."""
        if self._worker:
            self._worker.close()
            self._worker = None

    def _read_other(self, target: Target) -> Reading:
        if target.vendor != "amd":
            return {}
        from accelprobe.collect import amd_readings

        return amd_readings.read(self._machine, target)

    def _read_nvidia(self) -> list[Reading]:
        if self._source == "nvidia-smi":
            from accelprobe.collect import smi_readings

            return smi_readings.read(self._machine, self._nvidia)
        if self._source != "nvml":
            return [{} for _ in self._nvidia]
        now = time.monotonic()
        self._shunned = {number: ban for number, ban in self._shunned.items() if ban[0] > now}
        wanted = [number for number in range(len(self._nvidia)) if number not in self._shunned]
        readings, problem = self._ask(wanted) if wanted else ({}, "")
        return [
            readings.get(number) or {"error": self._shunned.get(number, (0, problem))[1]}
            for number in range(len(self._nvidia))
        ]

    def _ask(self, wanted: list[int]) -> tuple[dict[int, Reading], str]:
        patience = min(self._machine.remaining(), _RUNNING_PATIENCE) if self._worker else self._machine.remaining()
        try:
            if not self._worker:
                targets = [(target.uuid, target.number, target.mig_slot) for target in self._nvidia]
                libraries = nvml.library_names(self._machine)
                self._worker = Worker(self._machine, "sampling", libraries=libraries, targets=targets, load=self._load)
            worker = self._worker
            worker.send(" ".join(map(str, wanted)).encode() + b"\n")
        except OSError as error:
            return {}, f"NVML could not be asked: {error}"
        finished = worker.listen(patience)
        readings: dict[int, Reading] = worker.report.pop("readings", {})
        if finished and readings:
            worker.err.clear()
            return readings, ""
        refusal = worker.report.get("nvml", {})
        problem = f"NVML: {refusal.get('code') or refusal.get('message') if finished else worker.failure()['message']}"
        self.close()
        # Leaving out the card at which it stopped lets the others be read.
        for number in [number for number in wanted if number not in readings][: None if finished else 1]:
            self._shunned[number] = (time.monotonic() + _QUARANTINE, problem)
        return readings, problem
