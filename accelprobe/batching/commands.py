"""The jobs of a batch, from a template and its inputs or from a file."""

from __future__ import annotations

import hashlib
import itertools
import json
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, Union

from accelprobe._util import InputError
from accelprobe.batching.templates import scripts, shell
from accelprobe.batching.templates.placeholders import Filled, Template
from accelprobe.batching.templates.programs import ASSIGNMENT
from accelprobe.system import shells, wildcards
from accelprobe.system.supervisor import program_name
from accelprobe.system.windows import cmd

Command = Union[str, Sequence[str]]  # a line for the shell, or the words of a program's call
MOST_JOBS = 1_000_000
_SCRIPT = re.compile(r".*\.(?:py|sh|R|jl|m|pl)")
_COMMENT = re.compile(r"(?i)\s*(?:#|::|@?rem\b(?!\S)|@?echo off\s*$)" if shells.OWN == "cmd" else r"\s*#")
_PREPARES = ("cd", "export", "set", "source", ".", "module", "mkdir", "ulimit", "umask", "eval", "for", "case", ")")


class Job(NamedTuple):
    key: str  # the same in every run of the batch, wherever the job stands in it
    command: str | list[str]
    inputs: str | None = None  # their names, where it comes from a template
    arguments: tuple[str, ...] = ()  # of a line for the shell: the values of its variables for inputs
    template: str | None = None

    @property
    def text(self) -> str:
        return self.written_for(shells.OWN)

    def written_for(self, shell: str) -> str:
        """One line that does the same when it is pasted into that shell. For sh, that is bash."""
        if not isinstance(self.command, str):
            return shells.call(shell, self.command)
        line = self.command
        if shells.OWN == "sh":
            values = [f"{scripts.variable(n)}={shells.for_bash(value)}" for n, value in enumerate(self.arguments)]
            line = line if line.isprintable() else f"eval {shells.for_bash(line)}"
            line = "".join(f"export {value}; " for value in values) + line
        return shells.passing_on(shell, line)

    @property
    def program(self) -> str:
        """All that other users are shown of it."""
        return program_name(self._main_call())

    @property
    def kind(self) -> str:
        """Jobs of one kind need about the same memory: those of one template, or of one program and its script."""
        if self.template:
            return self.template
        call = self._main_call()
        code = (word for before, word in zip(["", *call], call) if before in ("-m", "-c") or _SCRIPT.fullmatch(word))
        return json.dumps([self.program, next(code, None)])

    @property
    def label(self) -> str:
        """For the names of its files. Tokens are passed in variables, so those are left out."""
        return self.inputs or " ".join(word for word in self._main_call() if not ASSIGNMENT.match(word))[:60]

    @property
    def file_stem(self) -> str:
        return f"{re.sub(r'[^A-Za-z0-9_.]+', '-', self.label)[-60:].strip('-.')}-{self.key[:10]}".lstrip("-")

    def _main_call(self) -> list[str]:
        if not isinstance(self.command, str):
            return self.command
        return next((call for call in _calls(self.command[:4096]) if call and call[0] not in _PREPARES), [])


def _calls(line: str) -> list[list[str]]:
    if shells.OWN == "cmd":
        return [call[call[0].lower() == "call" :] for call in cmd.calls(line.lstrip("@"))]
    try:
        commands = shell.Script(line).outermost
    except (shell.Unsafe, RecursionError):  # the shell will say what is wrong with it
        return []
    return [[word.text for word in command.words if not ASSIGNMENT.match(word.text)] for command in commands]


def make_jobs(commands: Iterable[tuple[Command, str | None]]) -> list[Job]:
    """Each command comes with the name of its input, if it has one."""
    plain = ((one if isinstance(one, str) else [os.fspath(word) for word in one], name) for one, name in commands)
    return _keyed((Filled(command, (), command), name) for command, name in plain)


def _keyed(commands: Iterable[tuple[Filled, str | None]], template: str | None = None) -> list[Job]:
    """A command that is given twice runs twice."""
    jobs: list[Job] = []
    seen: Counter[str] = Counter()
    for (command, arguments, inline), inputs in commands:
        if not (command.strip() if isinstance(command, str) else command) or "\0" in "".join(inline):
            raise InputError(f"command {len(jobs) + 1} is empty, or holds a NUL byte")
        if shell.MARK.search("".join(inline)):
            raise InputError(f"command {len(jobs) + 1} holds a character that is not valid Unicode")
        if len(jobs) == MOST_JOBS:
            raise InputError(f"a batch holds at most {MOST_JOBS} jobs")
        text = json.dumps(inline)
        seen[text] += 1
        key = hashlib.sha256(f"{seen[text]} {text}".encode()).hexdigest()[:20]
        jobs.append(Job(key, command, inputs, arguments, template))
    return jobs


def command_lines(text: str) -> list[str]:
    """One command a line. Blank lines and comments are skipped, and a line can be continued."""
    commands, begun = [], ""
    for line in text.split("\n"):
        if begun or (line.strip() and not _COMMENT.match(line)):
            continues = _continues(line)
            begun += line[:-1] if continues else line
            if not continues:
                commands.append(begun.strip())
                begun = ""
    return [command for command in (*commands, begun.strip()) if command]


def _continues(line: str) -> bool:
    """On Windows a folder's name may end in a backslash, so only one that stands alone counts, and cmd's own ^."""
    if shells.OWN == "cmd" and line.split()[-1:] == ["\\"]:
        return line.endswith("\\")
    return bool((len(line) - len(line.rstrip("^" if shells.OWN == "cmd" else "\\"))) % 2)


def from_words(words: Sequence[str], read: Callable[[str], str]) -> list[Job]:
    """`CMD ::: INPUT... :::: FILE...`, as on GNU parallel's command line."""
    cuts = [position for position, word in enumerate(words) if word in (":::", "::::")]
    if not cuts:
        raise InputError("the command needs its inputs, after :::")
    if {":::+", "::::+"} & set(words) or any("{%}" in word for word in words[: cuts[0]]):
        raise InputError("GNU parallel's :::+ and {%} are not supported")
    sources = []
    for start, end in itertools.zip_longest(cuts, cuts[1:]):
        inputs = wildcards.expanded(words[start + 1 : end], may_be_text=words[start] == ":::")
        if words[start] == "::::":
            inputs = [line for name in inputs for line in read(name).split("\n") if line.strip()]
        sources.append(inputs)
    return expand(words[: cuts[0]], sources)


def expand(template: Command, sources: Sequence[Sequence[str]]) -> list[Job]:
    """One job for each combination of inputs."""
    fill, combinations = Template(template).fill, enumerate(itertools.product(*sources), 1)
    filled = ((fill(number, inputs), "-".join(map(os.path.basename, inputs))) for number, inputs in combinations)
    return _keyed(filled, json.dumps(template, default=os.fspath))
