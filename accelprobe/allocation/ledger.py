"""The shared folder: one file for each waiter and holder, alive for as long as it is locked.

Nobody ever waits for a lock here, so a suspended process cannot stop the others. Each writes only its own files.
"""

from __future__ import annotations

import contextlib
import os
import re
import stat
import sys
import time
from collections.abc import Iterator

from accelprobe.allocation import entries, locks
from accelprobe.allocation.entries import HOLD, WAIT, Entry, Facts
from accelprobe.errors import InputError

VARIABLE = "ACCELPROBE_STATE_DIR"
SILENCE_SECONDS = 3.0  # a waiter that has not touched its file for this long is suspended, and loses its turn
_NAME = re.compile(r"([0-9]{20}-[0-9a-f]{8})\.(wait|hold)")
_LARGEST_ENTRY = 1 << 16
_ABANDONED_SECONDS = 60


def default_folder() -> str:
    if sys.platform == "win32":
        return os.path.join(os.environ.get("LOCALAPPDATA") or os.path.expanduser("~"), "accelprobe", "state")
    # Always local, and empty after a reboot. TMPDIR would differ from job to job.
    return "/dev/shm/accelprobe" if os.path.isdir("/dev/shm") else "/tmp/accelprobe"


def new_ticket() -> str:
    return f"{time.time_ns():020d}-{os.urandom(4).hex()}"


def _is_ours(status: os.stat_result) -> bool:
    return sys.platform == "win32" or status.st_uid == os.geteuid()


class Ledger:
    def __init__(self) -> None:
        self.folder = os.path.abspath(os.environ.get(VARIABLE) or default_folder())
        self.damaged: list[str] = []
        self._parsed: dict[str, tuple[int, Facts]] = {}  # by file name, with the size that it had

    @contextlib.contextmanager
    def _opened(self) -> Iterator[tuple[int | None, str]]:
        """The folder as a descriptor, so that it cannot be swapped for a link, and the prefix for names in it."""
        if sys.platform == "win32":
            yield None, self.folder + os.sep
            return
        status = os.lstat(self.folder)
        trusted = stat.S_ISLNK(status.st_mode) and status.st_uid in (0, os.geteuid()) and VARIABLE in os.environ
        descriptor = os.open(self.folder, os.O_RDONLY | os.O_DIRECTORY | (0 if trusted else os.O_NOFOLLOW))
        try:
            yield descriptor, ""
        finally:
            os.close(descriptor)

    def _unusable(self, error: OSError) -> InputError:
        reason = "it is a link that may have been planted" if os.path.islink(self.folder) else error.strerror
        return InputError(f"cannot use the state folder {self.folder}: {reason}; set {VARIABLE} to a shared, local one")

    def post(self, ticket: str, state: str, facts: Facts) -> Post:
        name = f"{ticket}.{state}"
        try:
            if not os.path.lexists(self.folder):
                self._make_folder()
            with self._opened() as (folder, prefix):
                flags = os.O_RDWR | os.O_CREAT | os.O_EXCL | os.O_APPEND | locks.OPEN_FLAGS
                post = Post(self, Entry(ticket, state, facts), os.open(prefix + name, flags, 0o644, dir_fd=folder))
        except OSError as error:
            raise self._unusable(error) from None
        try:
            if sys.platform != "win32":
                os.fchmod(post.descriptor, 0o644)  # whatever the umask, others must read it
            locks.take(post.descriptor)  # readers leave an empty file alone, so nobody can be in the way
            post.add(facts)
        except OSError as error:
            post.withdraw()
            raise self._unusable(error) from None
        return post

    def _make_folder(self) -> None:
        """It appears with its mode already set, or a second user could find it closed."""
        draft = f"{self.folder}.{os.urandom(4).hex()}"
        os.makedirs(draft)
        os.chmod(draft, 0o1777)
        try:
            if os.path.lexists(self.folder):
                raise FileExistsError
            os.rename(draft, self.folder)
        except OSError:
            os.rmdir(draft)
            if not os.path.isdir(self.folder):
                raise

    def remove(self, name: str) -> None:
        # It may be gone already or, on Windows, still open elsewhere. Once unlocked, it is dead either way.
        with contextlib.suppress(OSError), self._opened() as (folder, prefix):
            os.unlink(prefix + name, dir_fd=folder)

    def names(self) -> list[str]:
        try:
            with self._opened() as (folder, _):
                return os.listdir(self.folder if folder is None else folder)
        except FileNotFoundError:
            return []
        except OSError as error:
            raise self._unusable(error) from None

    def entries(self, only: list[str] | None = None) -> list[Entry]:
        """The live ones, in order of arrival. Our own dead ones are removed on the way."""
        names = sorted(self.names()) if only is None else only
        if only is None:
            self.damaged, self._parsed = [], {name: self._parsed[name] for name in names if name in self._parsed}
        try:
            with self._opened() as (folder, prefix):
                found = [self._entry(folder, prefix, match) for match in map(_NAME.fullmatch, names) if match]
        except FileNotFoundError:
            return []
        holding = {entry.facts.get("queued_as") for entry in found if entry and entry.state == HOLD}
        return [entry for entry in found if entry and (entry.state == HOLD or entry.ticket not in holding)]

    def _entry(self, folder: int | None, prefix: str, name: re.Match[str]) -> Entry | None:
        try:
            descriptor = os.open(prefix + name[0], os.O_RDONLY | locks.OPEN_FLAGS, dir_fd=folder)
        except FileNotFoundError:
            return None
        except OSError as error:
            if error.errno in (23, 24):  # out of descriptors: to go on would be to overlook a reservation
                raise
            self.damaged.append(f"{name[0]}: {error.strerror}")
            return None
        try:
            status = os.fstat(descriptor)
            age = abs(time.time() - status.st_mtime)
            if not stat.S_ISREG(status.st_mode) or (not status.st_size and age < _ABANDONED_SECONDS):
                return None
            if locks.is_held(descriptor):
                silent = name[2] == WAIT and age > SILENCE_SECONDS
                return None if silent else Entry(name[1], name[2], self._facts(name[0], descriptor, status.st_size))
        except InputError as error:
            self.damaged.append(str(error))
            return None
        finally:
            os.close(descriptor)
        if _is_ours(status):
            self.remove(name[0])
        return None

    def _facts(self, name: str, descriptor: int, size: int) -> Facts:
        if self._parsed.get(name, (None,))[0] != size:
            self._parsed[name] = (size, entries.parse(os.read(descriptor, min(size, _LARGEST_ENTRY)), name))
        return self._parsed[name][1]


class Post:
    """Our own entry."""

    def __init__(self, ledger: Ledger, entry: Entry, descriptor: int) -> None:
        self._ledger, self.entry, self.descriptor = ledger, entry, descriptor
        self.path = os.path.join(ledger.folder, entry.file_name)
        self._owner: int | None = os.getpid()

    def add(self, facts: object) -> None:
        data = entries.line(facts)
        if os.write(self.descriptor, data) < len(data):
            raise OSError(0, "the disk is full")

    def touch(self) -> None:
        os.utime(self.descriptor if os.utime in os.supports_fd else self.path)

    def withdraw(self) -> None:
        """A forked child only lets go of its copy."""
        owner, self._owner = self._owner, None
        if owner is not None:
            os.close(self.descriptor)
        if owner == os.getpid():
            self._ledger.remove(self.entry.file_name)
