"""Gives the records in a Nextflow work folder their process names and exit codes."""

from __future__ import annotations

import csv
import glob
import os
import re
from collections.abc import Iterable, Sequence

from accelprobe import files
from accelprobe.errors import InputError
from accelprobe.text import whole_number
from accelprobe.usage.report.shape import Record

_TRACE_LIMIT_MIB = 256
_TASK_FOLDER = re.compile(r"[/\\]([0-9a-f]{2})[/\\]([0-9a-f]{6})[0-9a-f]*$")
_HEADER = re.compile(r"^(?:### name: '(.*)'|# NEXTFLOW TASK: (.*))$", re.MULTILINE)
Trace = dict[str, tuple[str, "int | None"]]  # a task's process and exit code, by its hash


def is_trace(path: str) -> bool:
    return os.path.isfile(path) and path.lower().endswith((".txt", ".tsv", ".csv"))


def traces_beside(paths: Iterable[str]) -> list[str]:
    """Nextflow writes trace.txt, or trace-DATE.txt, in the folder that holds work/."""
    folders = [os.path.abspath(path) for path in paths if os.path.isdir(path)]
    places = dict.fromkeys([*folders, *map(os.path.dirname, folders)])
    return sorted(name for place in places for name in glob.glob(os.path.join(glob.escape(place), "trace*.txt")))


def read_traces(paths: Sequence[str], skipped: list[str]) -> Trace:
    trace: Trace = {}
    for path in paths:
        try:
            trace.update(parse_trace(files.read_text(path, _TRACE_LIMIT_MIB), path))
        except InputError as error:
            skipped.append(str(error))
    return trace


def parse_trace(text: str, name: str) -> Trace:
    lines = text.replace("\0", "").split("\n")
    for number, line in enumerate(lines[:20]):
        for delimiter in "\t,;":
            columns = [column.strip().strip('"').lower() for column in line.split(delimiter)]
            if "hash" in columns and {"name", "process"} & set(columns):
                try:
                    rows = [
                        dict(zip(columns, map(str.strip, row)))
                        for row in csv.reader(lines[number + 1 :], delimiter=delimiter)
                    ]
                except csv.Error as error:
                    raise InputError(f"{name} is damaged: {error}") from None
                return {
                    row["hash"][:9]: (
                        row.get("process") or _process(row.get("name", "")),
                        whole_number(row.get("exit")),
                    )
                    for row in rows
                    if row.get("hash")
                }
    raise InputError(f"{name} is neither a usage record nor a Nextflow trace with the columns hash and name")


def _process(task_name: str) -> str:
    """ALIGN, of ALIGN (sample 1)."""
    return task_name.partition(" (")[0]


def join(record: Record, path: str, trace: Trace) -> Record:
    folder = os.path.dirname(os.path.abspath(path))
    match = _TASK_FOLDER.search(folder)
    if not match:
        return record
    process, exit_code = trace.get(f"{match[1]}/{match[2]}") or _from_the_folder(folder)
    known = record.get("exit_code")
    return {**record, "name": process or record.get("name"), "exit_code": exit_code if known is None else known}


def _from_the_folder(folder: str) -> tuple[str, int | None]:
    def head(name: str) -> str:
        try:
            with open(os.path.join(folder, name), encoding="utf-8", errors="replace") as file:
                return file.read(8192)
        except OSError:  # the task is still running, or the folder is not Nextflow's
            return ""

    header = _HEADER.search(head(".command.run"))
    return _process(header[1] or header[2] or "") if header else "", whole_number(head(".exitcode"))
