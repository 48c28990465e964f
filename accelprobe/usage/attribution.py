"""Which of a card's processes are the task's, and whether that can be told at all."""

from __future__ import annotations

from accelprobe.collect import processes
from accelprobe.collect.reading import Reading, used_mib

MARKER = "ACCELPROBE_TASK"
_UNSEEN_USE_MIB = 64


class Attribution:
    def __init__(self, pid: int, markers: dict[str, str]) -> None:
        self._pid, self._markers = pid, markers
        self._known: dict[int, bool] = {}  # the ids of the last sample
        self._seen: dict[int, bool] = {}
        self._idle_mib: dict[int, int] = {}
        self._matched = False
        self._doubt: str | None = None
        self._unsized = False

    @property
    def obstacle(self) -> str | None:
        """Why the task's own figures cannot be told from the card's. None where they can."""
        if self._unsized:
            return "the driver gives no memory figure for a process"
        return None if self._matched else self._doubt

    def own_figures(self, readings: list[Reading]) -> list[dict[str, float | None]]:
        figures = [self._own(position, reading) for position, reading in enumerate(readings)]
        self._known, self._seen = self._seen, {}
        return figures

    def _own(self, position: int, reading: Reading) -> dict[str, float | None]:
        listed = reading.get("processes")
        if listed is None:
            self._doubt = self._doubt if "error" in reading else "the driver does not list processes here"
            return {}
        own = [pid for pid in listed if self._is_ours(pid)]
        self._matched |= bool(own)
        self._unsized |= any(listed[pid] is None for pid in own)
        used = used_mib(reading) if not listed and processes.namespace() else None
        if used is not None and used - self._idle_mib.setdefault(position, used) > _UNSEEN_USE_MIB:
            self._doubt = "memory is in use by processes that the driver does not show in this container"
        load = reading.get("process_load")
        if reading.get("utilization") is None or (load is None and own and len(own) < len(listed)):
            cores = memory = None  # shared with others, and the driver does not say in what proportion
        elif load is None and own:
            cores, memory = reading.get("utilization"), reading.get("memory_utilization")
        else:
            shares = [share for pid, share in (load or {}).items() if pid in own]
            cores, memory = (min(100, sum(share[side] for share in shares)) for side in (0, 1))
        return {"utilization": cores, "memory_utilization": memory, "used": sum(listed[pid] or 0 for pid in own)}

    def _is_ours(self, pid: int) -> bool:
        if pid not in self._seen:
            self._seen[pid] = self._known[pid] if pid in self._known else self._judge(pid)
        return self._seen[pid]

    def _judge(self, pid: int) -> bool:
        if not processes.is_meant_here(pid):
            self._doubt = "the driver's process ids match no process here, as in a container"
            return False
        if self._pid in processes.lineage(pid):
            return True
        if any(processes.variable_of(pid, name) == value for name, value in self._markers.items()):
            return True
        if processes.is_in_a_container(pid):
            self._doubt = "a container's process used the card, and may have been working for this task"
        return False
