import re
import sys

import pytest

from tests.support import docs
from tests.support.machine import REPOSITORY
from tests.support.snapshots import cli

PAGES = [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").rglob("*.md"))]
EXAMPLES = [
    (page.name, name) for page in sorted((REPOSITORY / "docs").glob("*.md")) for name in docs.examples(page.name)
]


@pytest.mark.parametrize("page, name", [pair for pair in EXAMPLES if pair[1] != "conftest.py"])
def test_an_example_runs(four, page, name):
    docs.unpack(page, four.cwd)
    four.write("/usr/bin/my-gpu-program", '#!/bin/sh\nexec gpu-work --seconds 0.5 "$@"', 0o755)
    runner = ["bash", "-e"] if name.endswith(".sh") else [sys.executable]
    done = four.execute(*runner, *["-m", "pytest", "--require-gpu"] * name.startswith("test_"), name)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_readme_shows_what_doctor_prints():
    assert cli("doctor", "--example", "singularity-no-nv").stdout in PAGES[0].read_text(encoding="utf-8")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https:)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
