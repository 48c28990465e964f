"""GNU parallel's placeholders. A plain word is written into the command; any other input is passed beside it."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable, Sequence
from typing import NamedTuple

from accelprobe._util import InputError
from accelprobe.batching.templates import for_cmd, inline, scripts
from accelprobe.batching.templates.shell import FIRST_MARK, MARK, MOST_MARKS, Unsafe

_PLACEHOLDER = re.compile(r"(?<!\$)\{(?:#|([1-9]?)(|\.|/|//|/\.))\}")
_PLAIN = re.compile(r"[\w@%+=:,./-]+")
_ON_WINDOWS = sys.platform == "win32"
_FORMS: dict[str, Callable[[str], str]] = {
    "": lambda path: path,
    ".": lambda path: os.path.splitext(path)[0],
    "/": os.path.basename,
    "//": lambda path: os.path.dirname(path) or ".",
    "/.": lambda path: os.path.splitext(os.path.basename(path))[0],
}


class Filled(NamedTuple):
    command: str | list[str]
    arguments: tuple[str, ...]  # of a line for the shell: the values of its variables for inputs
    inline: str | list[str]


class Template:
    def __init__(self, template: str | Sequence[str]) -> None:
        words = [template] if isinstance(template, str) else [os.fspath(word) for word in template]
        if not words:
            raise InputError("there is no command before :::")
        if any(map(MARK.search, words)):
            raise InputError("the command holds a character that is not valid Unicode")
        # As in GNU parallel, one quoted word with spaces in it is a line for the shell.
        is_quoted = len(words) == 1 and " " in words[0] and not os.path.exists(words[0])
        self._is_line = isinstance(template, str) or is_quoted
        if not any(map(_PLACEHOLDER.search, words)):
            words = [f"{words[0]} {{}}"] if self._is_line else [*words, "{}"]
        self._words, self._script = words, 0 if self._is_line else inline.script_position(words)

    def fill(self, number: int, inputs: Sequence[str]) -> Filled:
        values: list[str] = []

        def marked(value: str, *_: object) -> str:
            if _PLAIN.fullmatch(value) and not (_ON_WINDOWS and for_cmd.must_see(value, self._words, self._is_line)):
                return value
            if value not in values:
                values.append(value)
            return chr(FIRST_MARK + values.index(value))

        def quoted(value: str, position: int, before: str) -> str:
            is_script = position == self._script and self._words[position] != "{}"
            return inline.for_script(value, before) if is_script or self._is_line else value

        words, in_place = self._filled(number, inputs, marked), self._filled(number, inputs, quoted)
        if values == [""] and all(map(_PLAIN.fullmatch, inputs)) and not _ON_WINDOWS:  # as for {/} of a folder
            command = in_place[0] if self._is_line else in_place
            return Filled(command, (), command)
        try:
            if len(values) > MOST_MARKS:
                raise Unsafe(f"a job has at most {MOST_MARKS} such inputs")
            if self._is_line:
                return self._line(words[0], values, in_place[0])
            if _ON_WINDOWS:
                for_cmd.check_call(words, values)
            words = scripts.with_arguments(tuple(words)) if values else words
        except (Unsafe, RecursionError) as why:
            raise InputError(f"the command is not safe for the input {values[0][:80]!r}: {why}") from None
        return Filled([word.translate(dict(enumerate(values, FIRST_MARK))) for word in words], (), in_place)

    def _line(self, line: str, values: list[str], in_place: str) -> Filled:
        if _ON_WINDOWS:
            return Filled(for_cmd.line(line, values), (), in_place)
        return Filled(scripts.with_variables(line) if values else line, tuple(values), in_place)

    def _filled(self, number: int, inputs: Sequence[str], write: Callable[[str, int, str], str]) -> list[str]:
        """`write` is given each value, its word's position, and that word up to the placeholder."""

        def value(match: re.Match[str]) -> str:
            if match[0] == "{#}":
                return str(number)
            if int(match[1] or 0) > len(inputs):
                return match[0]
            chosen = [inputs[int(match[1]) - 1]] if match[1] else inputs
            return " ".join(write(_FORMS[match[2]](one), position, word[: match.start()]) for one in chosen)

        filled: list[str] = []
        for position, word in enumerate(self._words):
            if word == "{}" and not self._is_line:
                filled += [write(one, position, "") for one in inputs]
            else:
                filled.append(_PLACEHOLDER.sub(value, word))
        return filled
