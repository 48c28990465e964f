"""A child process that can be waited for with a limit, killed, and abandoned when even that fails."""

from __future__ import annotations

import os
import sys
import time

from accelprobe.collect import fork_guard

if sys.platform == "win32":
    from accelprobe.collect.process_portable import Process
else:
    from accelprobe.collect.process_posix import Process

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping, Sequence

    from accelprobe.collect.machine import Machine
    from accelprobe.collect.shape import Layer

OUTPUT_LIMIT = 64 << 20
_SLICE = 0.05
_abandoned: list[Process] = []
if sys.platform != "win32":
    os.register_at_fork(after_in_child=_abandoned.clear)


class DriverStuck(OSError):
    """An earlier child still hangs in the kernel. Another would only pile up behind it."""


def driver_is_stuck() -> bool:
    _abandoned[:] = [process for process in _abandoned if not process.has_ended()]
    return bool(_abandoned)


class Child:
    def __init__(self, machine: Machine, argv: Sequence[str], env: Mapping[str, str] | None = None) -> None:
        if driver_is_stuck():
            raise DriverStuck("an earlier probe is stuck in the driver and cannot be killed")
        self._machine = machine
        self._process = Process(argv, dict(machine.env if env is None else env))
        self.out, self.err = self._process.out, self._process.err
        self.send = self._process.send
        self.problem: str | None = None
        self.timed_out = False

    def __enter__(self) -> Child:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def exit_code(self) -> int | None:
        """Negative for a signal. None where the host program took the status, as when it ignores SIGCHLD."""
        return self._process.exit_code

    def wait(self, seconds: float, enough: Callable[[], bool] = lambda: False) -> bool:
        """Gathers output until the child ends or `enough` says so. False when the time or the limit ran out first."""
        deadline = time.monotonic() + seconds
        while not enough():
            left = deadline - time.monotonic()
            if len(self.out) + len(self.err) > OUTPUT_LIMIT:
                self.problem = f"wrote more than {OUTPUT_LIMIT >> 20} MiB"
                return False
            if left <= 0 or self._machine.cancelled:
                self.problem, self.timed_out = f"no answer within {seconds:.1f} s", True
                return False
            heard = fork_guard.while_idle(self._process.gather, min(left, _SLICE))
            if not heard and self._process.has_ended() and not self._process.gather(0):
                break
        return True

    def close(self) -> None:
        self._process.kill()
        patience = time.monotonic() + min(0.25, self._machine.timeout / 16)
        while not self._process.has_ended():
            if time.monotonic() > patience:
                _abandoned.append(self._process)
                break
            time.sleep(0.001)
        self._process.close()

    def failure(self) -> Layer:
        """Why there is no whole answer."""
        if self.problem:
            return {"outcome": "hang" if self.timed_out else "crash", "message": self.problem}
        code = self.exit_code
        if code is not None and code < 0:
            import signal

            name = signal.strsignal(-code) if -code < signal.NSIG else None
            return {"outcome": "crash", "message": f"died of signal {-code} ({name})"}
        last_words = bytes(self.err[-200:]).decode("utf-8", "replace").strip().rpartition("\n")[2]
        return {"outcome": "crash", "message": f"ended early, with status {code} {last_words}".strip()}


def not_started(error: OSError) -> Layer:
    if isinstance(error, DriverStuck):
        return {"outcome": "hang", "message": str(error)}
    return {"outcome": "absent", "message": f"could not be started: {error.strerror or error}"}
