"""Text that came from outside: decoding it, and showing it without harm."""

from __future__ import annotations

import codecs
from collections.abc import Iterable, Sequence


def decode(data: bytes) -> str:
    """Reads bytes as editors and shells save them: UTF-8 or UTF-16, with or without a BOM, any line ending."""
    if data.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        text = data.decode("utf-32", "replace")
    elif data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        text = data.decode("utf-16", "replace")
    elif data[:200].count(0) * 3 > len(data[:200]):
        text = data.decode("utf-16-be" if data[0] == 0 else "utf-16-le", "replace")
    else:
        text = data.decode("utf-8-sig", "surrogateescape")  # a file name in another encoding must survive
    return text.replace("\r\n", "\n").replace("\r", "\n")


def printable(text: object) -> str:
    """One line in which no character can move a terminal's cursor."""
    line = str(text)
    if line.isprintable():
        return line
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in line)


def plural(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def table(rows: Iterable[Sequence[object]]) -> str:
    """Aligned columns. An unknown value shows as a dash."""
    cells = [["-" if cell is None else printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells)]
    return "\n".join("  ".join(cell.ljust(width) for cell, width in zip(row, widths)).rstrip() for row in cells)


def whole_number(text: str | None) -> int | None:
    """A plain decimal number, else None. `int` alone takes other scripts' digits, and chokes on very many."""
    text = (text or "").strip()
    return int(text) if text.isascii() and text.isdigit() and len(text) <= 20 else None


def version_tuple(text: str | None) -> tuple[int, ...]:
    """Makes 12.10 sort after 12.8. Empty where the text is no version."""
    parts = [whole_number(part) for part in (text or "").split(".")]
    return () if None in parts else tuple(part or 0 for part in parts)
