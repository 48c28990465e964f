"""Keeps NVML open, and reads the devices that each line of stdin names."""

from __future__ import annotations

import sys
import time

from accelprobe.collect.workers import binding, tell, watchdog
from accelprobe.collect.workers.binding import CardLost, Nvml

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def run(libraries: list[str], targets: list[tuple[str | None, int | None, int | None]], load: bool) -> None:
    """A target is a card's UUID, its index and, for a MIG instance, its slot."""
    started = binding.start(libraries)
    if started is None:
        return
    devices = [_Device(started.binding, *target) for target in targets]
    while line := sys.stdin.buffer.readline():
        watchdog(True)
        for number in map(int, line.split()):
            tell("readings", number, **devices[number].read(load))
        tell(done=True)
        watchdog(False)


class _Device(Nvml):
    def __init__(self, binding: Any, uuid: str | None, index: int | None, slot: int | None) -> None:
        super().__init__(binding)
        self._uuid, self._index, self._slot = uuid, index, slot
        self._card = self._handle = None
        self._since = int((time.time() - 1) * 1e6)

    def ask(self, function: str, *arguments: Any) -> Any:
        """A function that this driver lacks is not looked for again."""
        lacking = self.code_of(function) == binding.NO_SUCH_FUNCTION and function != "DeviceGetMemoryInfo"
        return None if lacking else super().ask(function, *arguments)

    def read(self, load: bool) -> dict[str, Any]:
        try:
            if self._handle is None and not self._open():
                return {"error": "the driver gives no handle for it"}
            # Processes come first: memory allocated between the two calls then counts twice, not never.
            reading = {"processes": self.processes(self._handle), **self.memory(self._handle)}
            if "total_mib" not in reading and not reading.pop("unified"):
                reading["error"] = f"the memory query gave error {self.errors.get('DeviceGetMemoryInfo')}"
            return {**reading, **self._load(bool(reading["processes"]))} if load else reading
        except CardLost as error:
            self._handle = None
            return {"error": f"the card is lost (NVML error {error.args[0]})", "lost": True}

    def _open(self) -> bool:
        if self._uuid:
            self._card = self.ask("DeviceGetHandleByUUID", self._uuid.encode())
        if self._card is None and self._index is not None:
            self._card = self.ask("DeviceGetHandleByIndex", self._index)
        self._handle = self._card
        if self._card is not None and self._slot is not None:
            self._handle = self.ask("DeviceGetMigDeviceHandleByIndex", self._card, self._slot)
        return self._handle is not None

    def _load(self, has_processes: bool) -> dict[str, Any]:
        rates = self.ask("DeviceGetUtilizationRates", self._card) if self._slot is None else None
        milliwatts = self.ask("DeviceGetPowerUsage", self._card)
        throttle = self.ask("DeviceGetCurrentClocksEventReasons", self._card)
        return {
            "utilization": rates and rates.gpu,
            "memory_utilization": rates and rates.memory,
            "process_load": rates and (self._process_load() if has_processes else {}),
            "power_w": milliwatts and milliwatts / 1000,
            "temperature_c": self.ask("DeviceGetTemperature", self._card, 0),
            "throttle": self.ask("DeviceGetCurrentClocksThrottleReasons", self._card) if throttle is None else throttle,
        }

    def _process_load(self) -> dict[int, tuple[float, float]] | None:
        """Each busy process's mean utilisation, of the cores and of the memory controller, since the last call."""
        since, self._since = self._since, int(time.time() * 1e6)
        samples = self.ask("DeviceGetProcessUtilization", self._card, since)
        if samples is None:  # "not found" only means that nothing was busy
            return {} if self.code_of("DeviceGetProcessUtilization") in (0, binding.NOT_FOUND) else None
        by_process: dict[int, list[Any]] = {}
        for sample in samples:
            if sample.pid and sample.smUtil <= 100:
                by_process.setdefault(sample.pid, []).append(sample)
        return {
            pid: (sum(one.smUtil for one in own) / len(own), sum(one.memUtil for one in own) / len(own))
            for pid, own in by_process.items()
        }
