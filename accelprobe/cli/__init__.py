"""The command line: a thin shell over the Python interface. Each command imports what it needs when it runs."""

from __future__ import annotations

import argparse
import io
import os
import sys
from collections.abc import Sequence

from accelprobe import __version__
from accelprobe.cli import inspecting
from accelprobe.cli.common import Parser, say
from accelprobe.errors import InputError, MissingExtra

USAGE_ERROR, INTERRUPTED, PIPE_CLOSED = 2, 130, 141


def build_parser() -> argparse.ArgumentParser:
    parser = Parser(prog="accelprobe", description="Which accelerators can this process really use, and if not, why?")
    parser.add_argument("--version", action="version", version=f"accelprobe {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for group in (inspecting,):
        group.add_commands(commands)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    _prepare_streams()
    try:
        status = _run(words)
        sys.stdout.flush()
        return status
    except KeyboardInterrupt:
        return INTERRUPTED
    except OSError as error:
        # Otherwise Python tries to flush again as it exits, and complains.
        sys.stdout = io.StringIO()
        if isinstance(error, BrokenPipeError):
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
            return PIPE_CLOSED
        say(error)
        return USAGE_ERROR


def _run(words: list[str]) -> int:
    try:
        arguments = build_parser().parse_args(words or ["--help"])
        status: int = arguments.handle(arguments)
        return status
    except (InputError, MissingExtra) as error:
        say(error)
        return USAGE_ERROR


def _prepare_streams() -> None:
    for name in ("stdout", "stderr"):
        stream = getattr(sys, name)
        if stream is None:  # it was closed before we started
            setattr(sys, name, io.TextIOWrapper(io.BytesIO()))
        elif isinstance(stream, io.TextIOWrapper):
            ascii_only = os.environ.get("LC_ALL") in ("C", "POSIX") or os.environ.get("LANG") in ("C", "POSIX")
            stream.reconfigure(encoding="ascii" if ascii_only else None, errors="backslashreplace")
