"""Nextflow itself is not run: Groovy evaluates the config, and the wrappers follow Nextflow's documented behaviour."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support import docs
from tests.support.jobs import most_at_once
from tests.support.machine import eventually

EVALUATE = """
def text = new File(args[0]).text.replace("withLabel: 'gpu' {", "with {")
def task = [process: "RNA:ALIGN", ext: [gpu_memory: "15 GB"]]
def binding = new Binding(task: task, workflow: [containerEngine: "docker"], process: { it() })
new GroovyShell(binding).evaluate(text)
println binding.beforeScript.call()
println binding.containerOptions.call()
"""
WRAPPER = """#!/bin/bash
### name: 'RNA:ALIGN ({tag})'
set -eu
trap 'printf $? > .exitcode' EXIT
set +u
{before}
set -u
printf '%s\\n' {options} > docker-arguments
(gpu-work --mib 15000 --delay 0.5 --seconds 1.5 > .command.out) &
wait $!
"""


@pytest.fixture
def directives(one):
    if not (shutil.which("groovy") and shutil.which("java")):
        pytest.skip("Groovy is not installed")
    docs.unpack("engines/nextflow.md", one.cwd)
    one.execute("sh", "run.sh")
    (one.cwd / "evaluate.groovy").write_text(EVALUATE)
    env = {**os.environ, "JAVA_HOME": str(Path(shutil.which("java")).resolve().parents[1])}
    argv = ["groovy", "evaluate.groovy", "accelprobe.config"]
    return subprocess.check_output(argv, cwd=one.cwd, env=env, text=True).splitlines()


def test_tasks_reserve_are_recorded_and_get_their_names(one, directives):
    folders = [one.cwd / "work" / "ab" / f"{digit * 6}0123456789" for digit in "12"]
    for folder in folders:
        folder.mkdir(parents=True)
        (folder / ".command.run").write_text(
            WRAPPER.format(tag=folder.name, before=directives[0], options=directives[1])
        )
    tasks = [one.start("sh", "-c", f"cd {folder} && exec bash .command.run") for folder in folders]
    assert [task.wait() for task in tasks] == [0, 0] and most_at_once(one.finished_jobs()) == 1
    assert (folders[0] / "docker-arguments").read_text().startswith(f'--gpus\n"device={one.uuids[0]}"\n')
    assert "ACCELPROBE_MEMORY_MIB=15360" in (folders[0] / "docker-arguments").read_text()
    eventually(lambda: not one.processes())
    (one.cwd / "trace.txt").write_text("task_id\thash\tname\texit\n1\tab/111111\tFROM_TRACE (s1)\t0\n")
    rows = one.json("report", "work")["rows"]
    assert [(row["task"], row["exit_code"], row["memory_used_peak_mib"]) for row in rows] == [
        ("FROM_TRACE", 0, 15000),
        ("RNA:ALIGN", 0, 15000),
    ]
    assert one.execute("sh", "report.sh").returncode == 0


def test_a_task_stops_where_accelprobe_is_missing(one, directives):
    one.remove("/usr/bin/accelprobe")
    one.execute("bash", "-c", WRAPPER.format(tag="", before=directives[0], options=""))
    assert ((one.cwd / ".exitcode").read_text(), one.finished_jobs()) == ("127", [])
