"""Runs a command as if nothing stood between it and its caller: streams, descriptors, signals and exit status."""

from __future__ import annotations

import contextlib
import errno
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from accelprobe._util import InputError, outliving, warn
from accelprobe.system.windows import programs

_PASSED_ON = ("SIGTERM", "SIGINT", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGXCPU", "SIGBREAK")
_FROM_THE_KEYBOARD = ("SIGINT", "SIGQUIT", "SIGBREAK")
_CTRL_C_SECONDS = 0.1  # on Windows the command can die of Ctrl-C before ours arrives
NOT_EXECUTABLE, NOT_FOUND = 126, 127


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


class Relay:
    """Passes our signals on to one process, and keeps those that come before it has started."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._early: list[int] = []

    @contextmanager
    def installed(self) -> Iterator[None]:
        with handling(_PASSED_ON, self._pass_on), keeping_exit_statuses():
            yield

    def _pass_on(self, number: int, _: object) -> None:
        if self._process is None:
            self._early.append(number)
        elif signal.Signals(number).name not in _FROM_THE_KEYBOARD or not _has_the_keyboard():
            self._process.send_signal(number)

    def wait(self, process: subprocess.Popen[bytes], first: Callable[[], object]) -> int:
        self._process = process
        for number in self._early:
            process.send_signal(signal.SIGTERM if sys.platform == "win32" else number)  # Windows can send no other
        if sys.platform == "linux" and threading.current_thread() is threading.main_thread() and _has_the_keyboard():
            # Only sigtimedwait tells `kill -INT`, which we must pass on, from Ctrl-C, which has no sender.
            watched = {signal.SIGINT, signal.SIGQUIT, signal.SIGCHLD}
            before = signal.pthread_sigmask(signal.SIG_BLOCK, watched)
            try:
                first()  # the threads that it starts block these signals too
                while process.poll() is None:
                    info = signal.sigtimedwait(watched, 0.5)
                    if info and info.si_pid and info.si_signo != signal.SIGCHLD:
                        process.send_signal(info.si_signo)
            finally:
                signal.pthread_sigmask(signal.SIG_SETMASK, before)
        else:
            first()
        if process.wait() and sys.platform == "win32":
            time.sleep(_CTRL_C_SECONDS)
        return process.returncode


class Suspension:
    """Ctrl-Z and `fg`, for jobs that the terminal does not reach. `send` passes a signal to them, by its name."""

    def __init__(self, send: Callable[[str], object]) -> None:
        self._send, self._asked = send, False

    @contextmanager
    def installed(self) -> Iterator[None]:
        with handling(("SIGTSTP", "SIGCONT"), self._note):
            yield

    def _note(self, number: int, _: object) -> None:
        self._asked = signal.Signals(number).name == "SIGTSTP"

    def obey(self) -> None:
        """Returns when we have been resumed."""
        if sys.platform == "win32" or not self._asked:
            return
        self._send("SIGSTOP")
        handler = signal.signal(signal.SIGTSTP, signal.SIG_DFL)
        try:
            if self._asked:  # the kernel drops SIGTSTP where a terminal has no shell that could say `fg`
                signal.raise_signal(signal.SIGTSTP if _has_the_keyboard() else signal.SIGSTOP)
        finally:
            self._asked = False
            signal.signal(signal.SIGTSTP, handler)
            self._send("SIGCONT")


def die_of_ctrl_c() -> None:
    """A shell stops its loop or script only if the command died of the signal, not if it exited with 130."""
    if sys.platform != "win32" and _has_the_keyboard():
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        os.kill(os.getpid(), signal.SIGINT)


def as_argv(command: Sequence[str | os.PathLike[str]]) -> list[str]:
    if isinstance(command, str) or not command:
        raise InputError("give the command as a list of words, or on the command line after --")
    return [os.fspath(word) for word in command]


def program_name(argv: Sequence[str]) -> str:
    """Other users see this name, so it is never one of the assignments before the program, which may hold a token."""
    for before, word in zip(["", *argv], argv):
        if "=" not in word and not word.startswith("-") and before not in ("-u", "-C", "--unset", "--chdir"):
            name = os.path.basename(word if os.path.exists(word) else word.strip().partition(" ")[0])
            if name not in ("env", "exec", ""):
                return name
    return "sh"


def shell_status(returncode: int) -> int:
    return 128 - returncode if returncode < 0 else returncode


def status_of_failed_start(error: OSError) -> int:
    return NOT_FOUND if isinstance(error, FileNotFoundError) else NOT_EXECUTABLE


def _inheritance(lock: int | None) -> dict[str, Any]:
    """What is inheritable, and the lock. That must not be made inheritable here, where other threads start jobs too."""
    if lock is None or sys.platform == "win32":
        return {"close_fds": False}
    passed = [lock]
    for descriptor in map(int, os.listdir("/proc/self/fd" if sys.platform == "linux" else "/dev/fd")):
        with contextlib.suppress(OSError):  # it was the listing's own
            passed += [descriptor] if os.get_inheritable(descriptor) else []
    return {"pass_fds": passed}


def supervise(
    argv: Sequence[str],
    env: Mapping[str, str],
    started: Callable[[int], object],
    lock: int | None = None,
    starter: Callable[..., subprocess.Popen[bytes]] | None = None,
) -> int:
    """Passes on the streams, other descriptors and signals. Returns the exit status, as a shell would give it."""

    def announce() -> None:
        with outliving("watching the command"):
            started(process.pid)

    relay = Relay()
    with relay.installed():
        try:
            process = (starter or start)(argv, env={**os.environ, **env}, **_inheritance(lock))
        except OSError as error:
            warn(f"cannot run {argv[0]}: {error.strerror}")
            return status_of_failed_start(error)
        return shell_status(relay.wait(process, announce))


def start(command: str | Sequence[str], **options: Any) -> subprocess.Popen[bytes]:
    """As a shell does, it takes a script without a #! line for a shell script."""
    if sys.platform == "win32" and not isinstance(command, str):
        command, options["shell"] = programs.call(command, options.get("env") or os.environ, options.get("cwd"))
    try:
        return subprocess.Popen(command, **options)
    except OSError as error:
        if error.errno != errno.ENOEXEC or isinstance(command, str):
            raise
        if sys.platform == "win32":
            raise OSError(errno.ENOEXEC, "it is no program; if it is a script, name its interpreter first") from None
        return subprocess.Popen(["/bin/sh", "-c", '"$0" "$@"', *command], **options)
