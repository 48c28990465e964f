"""The logger `accelprobe`. Where logging is not set up, Python prints its warnings on stderr."""

from __future__ import annotations

from accelprobe.text import printable


def warn(message: object) -> None:
    import logging

    logging.getLogger("accelprobe").warning("accelprobe: %s", printable(message))
