"""Reading the files that users name, and writing ours whole or not at all."""

from __future__ import annotations

import errno
import io
import os
import sys
import time
from collections.abc import Callable, Iterator
from typing import Union

from accelprobe._util.errors import InputError
from accelprobe._util.text import read_piece, reader

FilePath = Union[str, os.PathLike[str]]
_LONGEST_LINE = 1 << 23
_TRIES = 40
_GZIP = b"\x1f\x8b"


def read_text(path: FilePath, limit_mib: int) -> str:
    """The text of a file, or of stdin for `-`. A gzipped one is unpacked."""
    return "".join(pieces(path, limit_mib))


def pieces(path: FilePath, limit_mib: int) -> Iterator[str]:
    return _read(path, limit_mib, read_piece)


def lines(path: FilePath, limit_mib: int) -> Iterator[str]:
    return _read(path, limit_mib, lambda stream: stream.readline(_LONGEST_LINE))


def _read(path: FilePath, limit_mib: int, take: Callable[[io.TextIOWrapper], str]) -> Iterator[str]:
    name, limit = describe(path), limit_mib << 20
    try:
        with open(0 if path == "-" else path, "rb", closefd=path != "-") as file, reader(_plain(file, limit)) as stream:
            length, too_large = 0, os.fstat(file.fileno()).st_size > limit
            while not too_large and (part := take(stream)):
                length += len(part)  # a pipe has no size
                too_large = length > limit
                yield part
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read {name}: {getattr(error, 'strerror', None) or error}") from None
    if too_large:
        raise InputError(f"{name} is larger than the limit of {limit_mib} MiB")


def _plain(file: io.BufferedReader, limit: int) -> io.BufferedReader:
    if not file.peek(2).startswith(_GZIP):
        return file
    from accelprobe._util.unpacking import Unpacked

    return io.BufferedReader(Unpacked(file, limit))


def describe(path: FilePath) -> str:
    return "standard input" if path == "-" else os.fspath(path)


def write_file(path: FilePath, content: str | bytes, mode: int = 0o666) -> None:
    """Replaces the file in one step, so that a reader or a crash never meets half of it. `-` is stdout."""
    data = content.encode("utf-8", "backslashreplace") if isinstance(content, str) else content
    if path == "-":
        sys.stdout.buffer.write(data)
        return
    try:
        if os.path.exists(path) and not os.path.isfile(path):  # a device or a pipe must not be replaced
            with open(path, "wb") as stream:
                stream.write(data)
        else:
            _replace(os.path.realpath(path), data, mode)
    except OSError as error:
        raise InputError(f"cannot write {os.fspath(path)}: {error.strerror or error}") from None


def append(path: str, data: bytes) -> None:
    """Adds all of it or, on a full disk, nothing."""
    with open(path, "ab", buffering=0) as file:
        written = file.write(data)
        if written < len(data):
            if file.tell() == os.fstat(file.fileno()).st_size:  # or another writer has come after us
                file.truncate(file.tell() - written)
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def _replace(target: str, data: bytes, mode: int) -> None:
    folder = os.path.dirname(target)
    os.makedirs(folder, exist_ok=True)
    draft = os.path.join(folder, f".accelprobe-{os.urandom(6).hex()}.tmp")
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(data)
        _move(draft, target)
    finally:
        if os.path.exists(draft):
            os.unlink(draft)


def _move(draft: str, target: str) -> None:
    """Windows refuses while any program has the target open, as a reader or a virus scanner does for a moment."""
    for _ in range(_TRIES if sys.platform == "win32" else 0):
        try:
            return os.replace(draft, target)
        except PermissionError:
            time.sleep(0.05)
    os.replace(draft, target)
