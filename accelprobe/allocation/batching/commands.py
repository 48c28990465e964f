"""From a template and its inputs, or from a file, to a list of commands. Pure."""

from __future__ import annotations

import hashlib
import itertools
import json
import os
import re
import shlex
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, Union

from accelprobe.errors import InputError

Command = Union[str, Sequence[str]]  # a line for the shell, or the words of a program's call
MOST_JOBS = 1_000_000
_PLACEHOLDER = re.compile(r"(?<!\$)\{(?:#|([1-9]?)(|\.|/|//|/\.))\}")
_SHELLS = ("sh", "bash", "dash", "zsh", "ksh")
_FORMS: dict[str, Callable[[str], str]] = {
    "": lambda path: path,
    ".": lambda path: os.path.splitext(path)[0],
    "/": os.path.basename,
    "//": lambda path: os.path.dirname(path) or ".",
    "/.": lambda path: os.path.splitext(os.path.basename(path))[0],
}


class Job(NamedTuple):
    key: str  # the same in every run of the batch, wherever the job stands in it
    command: str | list[str]
    label: str

    @property
    def text(self) -> str:
        return self.command if isinstance(self.command, str) else shlex.join(self.command)

    @property
    def program(self) -> str:
        return os.path.basename((self.command.split() if isinstance(self.command, str) else self.command)[0])

    @property
    def file_stem(self) -> str:
        return f"{re.sub(r'[^A-Za-z0-9_.]+', '-', self.label)[-60:].strip('-.')}-{self.key[:10]}".lstrip("-")


def make_jobs(commands: Iterable[tuple[Command, str | None]]) -> list[Job]:
    """A command that is given twice runs twice."""
    jobs: list[Job] = []
    seen: Counter[str] = Counter()
    for given, label in commands:
        command = given if isinstance(given, str) else [os.fspath(word) for word in given]
        if not (command.strip() if isinstance(command, str) else command) or "\0" in "".join(command):
            raise InputError(f"command {len(jobs) + 1} is empty, or holds a NUL byte")
        if len(jobs) == MOST_JOBS:
            raise InputError(f"a batch holds at most {MOST_JOBS} jobs")
        text = json.dumps(command)
        seen[text] += 1
        job = Job(hashlib.sha256(f"{seen[text]} {text}".encode()).hexdigest()[:20], command, label or "")
        jobs.append(job if label else job._replace(label=job.text[:60]))
    return jobs


def command_lines(text: str) -> list[str]:
    """One command a line. Blank lines and comments are skipped, and a backslash at the end continues a line."""
    commands, begun = [], ""
    for line in text.split("\n"):
        if begun or (line.strip() and not line.lstrip().startswith("#")):
            continues = (len(line) - len(line.rstrip("\\"))) % 2
            begun += line[:-1] if continues else line
            if not continues:
                commands.append(begun.strip())
                begun = ""
    return [command for command in (*commands, begun.strip()) if command]


def from_words(words: Sequence[str], read: Callable[[str], str]) -> list[Job]:
    """`CMD ::: INPUT... :::: FILE...`, as on GNU parallel's command line."""
    cuts = [position for position, word in enumerate(words) if word in (":::", "::::")]
    if not cuts:
        raise InputError("the command needs its inputs, after :::")
    if {":::+", "::::+"} & set(words) or any("{%}" in word for word in words[: cuts[0]]):
        raise InputError("GNU parallel's :::+ and {%} are not supported")
    sources = []
    for start, end in itertools.zip_longest(cuts, cuts[1:]):
        inputs = words[start + 1 : end]
        if words[start] == "::::":
            inputs = [line for name in inputs for line in read(name).split("\n") if line.strip()]
        sources.append(inputs)
    return expand(words[: cuts[0]], sources)


def expand(template: Command, sources: Sequence[Sequence[str]]) -> list[Job]:
    """One job for each combination of inputs, with GNU parallel's placeholders filled in."""
    words = [template] if isinstance(template, str) else [os.fspath(word) for word in template]
    if not words:
        raise InputError("there is no command before :::")
    # As in GNU parallel, one quoted word with spaces in it is a line for the shell.
    is_line = isinstance(template, str) or (len(words) == 1 and " " in words[0] and not os.path.exists(words[0]))
    if not any(map(_PLACEHOLDER.search, words)):
        words = [f"{words[0]} {{}}"] if is_line else [*words, "{}"]
    script = _script_position(words)

    def command(number: int, inputs: Sequence[str]) -> Command:
        if is_line:
            return _fill(words[0], number, inputs, for_shell=True)
        filled: list[str] = []
        for position, word in enumerate(words):
            filled += inputs if word == "{}" else [_fill(word, number, inputs, for_shell=position == script)]
        return filled

    combinations = enumerate(itertools.product(*sources), 1)
    return make_jobs((command(n, inputs), "-".join(map(os.path.basename, inputs))) for n, inputs in combinations)


def _script_position(words: Sequence[str]) -> int | None:
    """Where the script of `sh -c SCRIPT` stands, if the command has one."""
    shell = next((n for n, word in enumerate(words) if os.path.basename(word) in _SHELLS), len(words))
    flag = next((n for n in range(shell + 1, len(words)) if re.fullmatch(r"-[a-z]*c[a-z]*", words[n])), len(words))
    return next((n for n in range(flag + 1, len(words)) if not words[n].startswith("-")), None)


def _fill(word: str, number: int, inputs: Sequence[str], for_shell: bool) -> str:
    def value(match: re.Match[str]) -> str:
        if match[0] == "{#}":
            return str(number)
        if int(match[1] or 0) > len(inputs):
            return match[0]
        values = [_FORMS[match[2]](one) for one in ([inputs[int(match[1]) - 1]] if match[1] else inputs)]
        return " ".join(_for_script(one, word[: match.start()]) if for_shell else one for one in values)

    return _PLACEHOLDER.sub(value, word)


def _for_script(value: str, script: str) -> str:
    """The value, quoted for its place at the end of `script`: twice, where that is inside the script's own `sh -c`."""
    quote = _open_quote(script)
    if quote and (inner := re.search(rf"\b(?:{'|'.join(_SHELLS)})(?: +-\w+)+ +{quote}([^{quote}]*)$", script)):
        value = _for_script(value, inner[1])
    return _quoted(value, quote)


def _open_quote(script: str) -> str:
    """The quotation mark that is open at the end of a piece of shell script. `$(` begins afresh, even inside one."""
    quotes = [""]
    for token in re.findall(r"\\.|\$\(|.", script, re.DOTALL):
        if quotes[-1] == "'":
            quotes[-1] = "" if token.endswith("'") else "'"
        elif token == "$(":
            quotes.append("")
        elif token == ")" and not quotes[-1] and len(quotes) > 1:
            quotes.pop()
        elif token in ("'", '"') and quotes[-1] in ("", token):
            quotes[-1] = "" if quotes[-1] else token
    return quotes[-1]


def _quoted(value: str, open_quote: str) -> str:
    """An input stays text, even where the script put quotation marks of its own around the placeholder."""
    if sys.platform == "win32":
        return value if open_quote == '"' else f'"{value}"'  # a Windows file name cannot hold a quotation mark
    safe = shlex.quote(value)
    return safe if safe == value else f"{open_quote}{safe}{open_quote}"
