"""The examples in the docs. A block that opens with `file=NAME` is one that a test runs."""

import re

from tests.support.machine import REPOSITORY


def examples(page):
    text = (REPOSITORY / "docs" / page).read_text(encoding="utf-8")
    return dict(re.findall(r"^```\w+ file=(\S+)\n(.*?)^```", text, re.MULTILINE | re.DOTALL))


def unpack(page, folder):
    for name, content in examples(page).items():
        (folder / name).write_text(content)
