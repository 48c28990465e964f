"""The job log: one line of JSON for each attempt, only ever appended to."""

import json
import os
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Optional, TypedDict

from accelprobe import files, shapes
from accelprobe.errors import InputError
from accelprobe.logs import warn

SCHEMA = 1
LIMIT_MIB = 1024


@dataclass(frozen=True)
class Attempt:
    """One run of one job. `exit_code` is None if it was interrupted, and in attempt 0: "to be redone"."""

    key: str
    command: str
    attempt: int
    exit_code: Optional[int]
    started: float
    seconds: float = 0.0
    host: str = ""
    devices: tuple[str, ...] = ()
    memory_mib: Optional[int] = None
    out_of_memory: bool = False
    log: Optional[str] = None


class _Line(TypedDict):
    schema: int
    key: str
    exit_code: Optional[int]


def succeeded(path: str) -> set[str]:
    """The keys of the jobs whose last attempt succeeded."""
    if not os.path.exists(path):
        return set()
    last = {line["key"]: line["exit_code"] for line in parse(files.read_text(path, LIMIT_MIB), path)}
    return {key for key, exit_code in last.items() if exit_code == 0}


def parse(text: str, name: str) -> Iterator[_Line]:
    damaged = []
    for number, written in enumerate(text.split("\n"), 1):
        try:
            if not written.strip():
                continue
            line = shapes.parse(written, name)
            shapes.conform(line, _Line, name)
        except InputError:
            damaged.append(number)
        else:
            shapes.require_schema(line, SCHEMA, name)
            yield line
    if damaged:
        warn(f"{name}: skipped {len(damaged)} damaged lines, from line {damaged[0]}; their jobs will run again")


def append(path: str, attempt: Optional[Attempt]) -> None:
    """With no attempt, it only makes sure that the log can be written."""
    try:
        os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
        with open(path, "ab+") as file:
            if attempt:
                file.seek(max(0, file.tell() - 1))
                torn = file.read(1) not in (b"", b"\n")  # by a crash, or by an editor
                file.write(b"\n" * torn + json.dumps({"schema": SCHEMA, **asdict(attempt)}).encode() + b"\n")
    except OSError as error:
        raise InputError(f"cannot write the job log {path}: {error.strerror}") from None
