"""Runs a command as if nothing stood between it and its caller, and records it."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

from accelprobe.errors import InputError
from accelprobe.logs import warn

if TYPE_CHECKING:
    from accelprobe.files import FilePath
    from accelprobe.resolve.model import Inventory, UsableDevice
    from accelprobe.usage.monitor import Monitor

NOT_EXECUTABLE, NOT_FOUND = 126, 127
_PASSED_ON = ("SIGTERM", "SIGINT", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGXCPU")
_FROM_THE_KEYBOARD = ("SIGINT", "SIGQUIT")


class Recording(NamedTuple):
    """Where and how a task is to be recorded."""

    path: FilePath
    name: str
    interval: float = 1.0

    def check(self) -> Recording:
        if not 0 < self.interval < 1e6:
            raise InputError(f"the interval must be a number of seconds above 0, not {self.interval!r}")
        return self

    def start(
        self, pid: int, markers: dict[str, str], given: tuple[Inventory, Sequence[UsableDevice]] | None = None
    ) -> Monitor:
        from accelprobe.usage.monitor import Monitor

        path = os.fspath(self.path)
        if path.endswith(("/", os.sep)) or os.path.isdir(path):
            path = os.path.join(path, f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(4).hex()}.json")
        monitor = Monitor(self.interval, name=self.name, pid=pid, path=path)
        monitor._settings = monitor._settings._replace(given=given, markers=markers)
        return monitor.start()


def as_argv(command: Sequence[str | os.PathLike[str]]) -> list[str]:
    if isinstance(command, str) or not command:
        raise InputError("give the command as a list of words, or on the command line after --")
    return [os.fspath(word) for word in command]


def shell_status(returncode: int) -> int:
    return 128 - returncode if returncode < 0 else returncode


def status_of_failed_start(error: OSError) -> int:
    return NOT_FOUND if isinstance(error, FileNotFoundError) else NOT_EXECUTABLE


@contextmanager
def handling(names: Iterable[str], handler: Callable[[int, Any], object]) -> Iterator[None]:
    """For those of the signals that exist here and are not ignored, as under nohup. Only the main thread can."""
    numbers = [getattr(signal, name) for name in names if hasattr(signal, name)]
    if threading.current_thread() is not threading.main_thread():
        numbers = []
    before = {n: signal.signal(n, handler) for n in numbers if signal.getsignal(n) not in (signal.SIG_IGN, None)}
    try:
        yield
    finally:
        for number, previous in before.items():
            signal.signal(number, previous)


def _has_the_keyboard() -> bool:
    """Then the terminal sends Ctrl-C to the command too, and ours would be a second one."""
    if sys.platform == "win32":
        return True
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:  # there is no terminal
        return False


def supervise(argv: Sequence[str], env: Mapping[str, str], started: Callable[[int], object]) -> int:
    """Passes on the streams, other descriptors and signals. Returns the exit status, as a shell would give it."""
    process: subprocess.Popen[bytes] | None = None
    early: list[int] = []

    def pass_on(number: int, _: object) -> None:
        if process is None:
            early.append(number)
        elif signal.Signals(number).name not in _FROM_THE_KEYBOARD or not _has_the_keyboard():
            process.send_signal(number)

    with handling(_PASSED_ON, pass_on), keeping_exit_statuses():
        try:
            process = subprocess.Popen(argv, env={**os.environ, **env}, close_fds=False)
        except OSError as error:
            warn(f"cannot run {argv[0]}: {error.strerror}")
            return status_of_failed_start(error)
        for number in early:
            process.send_signal(number)
        try:
            started(process.pid)
        except Exception as error:  # the task runs on, whatever happens to those who watch it
            warn(f"{type(error).__name__}: {error}")
        return shell_status(process.wait())


@contextmanager
def keeping_exit_statuses() -> Iterator[None]:
    """Where SIGCHLD was inherited as ignored, the kernel discards them, and every task would seem to succeed."""
    number = getattr(signal, "SIGCHLD", None)
    is_main = threading.current_thread() is threading.main_thread()
    ignored = number if number and is_main and signal.getsignal(number) == signal.SIG_IGN else None
    if ignored:
        signal.signal(ignored, signal.SIG_DFL)
    try:
        yield
    finally:
        if ignored:
            signal.signal(ignored, signal.SIG_IGN)


def record(
    command: Sequence[str | os.PathLike[str]], path: FilePath, *, name: str | None = None, interval: float = 1.0
) -> int:
    """Runs the command, writes a usage record of its whole process tree, and returns its exit status."""
    from accelprobe.usage.attribution import MARKER

    argv = as_argv(command)
    recording = Recording(path, name or os.path.basename(argv[0]), interval).check()
    markers = {MARKER: os.urandom(8).hex()}
    monitors: list[Monitor] = []
    status = supervise(argv, markers, lambda pid: monitors.append(recording.start(pid, markers)))
    for monitor in monitors:
        monitor.stop(status)
    return status
