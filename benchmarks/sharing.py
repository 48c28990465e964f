"""Reservations and batches, on four simulated cards of 11 GB."""

from __future__ import annotations

import json
import os
import statistics
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from benchmarks.common import cpu_seconds, on_machine

LEDGER = Path("/run/.rig/ledger")
QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
WORK = ["gpu-work", "--mib", "5000", "--delay", "0.5", "--seconds", "1.5"]
JOBS, SLOTS = 96, 8


def _jobs() -> list[dict]:
    return [json.loads(line) for line in LEDGER.read_text().splitlines()]


def _batch(*words: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        subprocess.run(["accelprobe", "batch", "--logs", folder, *words], check=True, **QUIET)
        return time.perf_counter() - started


def batch_beside_the_ideal() -> str:
    """The ideal is the same jobs, placed by hand in eight lanes that never wait."""

    def lane(number: int) -> None:
        for _ in range(JOBS // SLOTS):
            subprocess.run(WORK, env={**os.environ, "CUDA_VISIBLE_DEVICES": str(number // 2)}, **QUIET)

    started = time.perf_counter()
    list(ThreadPoolExecutor(SLOTS).map(lane, range(SLOTS)))
    ideal = time.perf_counter() - started
    ours = _batch("--memory", "5G", "--", *WORK, ":::", *map(str, range(JOBS)))
    failures = sum(job["oom"] for job in _jobs())
    return f"{JOBS} jobs of 2 s: {ours:.2f} s, {ours / ideal:.3f} of the ideal {ideal:.2f} s; {failures} out of memory"


def plain_polling() -> str:
    def job(_: int) -> None:
        query = ["nvidia-smi", "--query-gpu=memory.free", "--format=csv,noheader,nounits"]
        while max(free := [int(line) for line in subprocess.check_output(query).split()]) < 5120:
            time.sleep(0.1)
        subprocess.run(WORK, env={**os.environ, "CUDA_VISIBLE_DEVICES": str(free.index(max(free)))}, **QUIET)

    list(ThreadPoolExecutor(SLOTS).map(job, range(JOBS)))
    return f"the same work, polling free memory: {sum(job['oom'] for job in _jobs())} out of memory"


def handover() -> str:
    """From one job's last act to the next one's first, between unrelated processes."""
    argv = [
        "accelprobe",
        "run",
        "--cards",
        "0",
        "--",
        "bash",
        "-c",
        "echo $EPOCHREALTIME; sleep 1; echo $EPOCHREALTIME",
    ]
    wrappers = [subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) for _ in range(21)]
    spans = sorted(tuple(map(float, wrapper.communicate()[0].split())) for wrapper in wrappers)
    gaps = [1000 * (after[0] - before[1]) for before, after in zip(spans, spans[1:])]
    return (
        f"a freed card is taken up in {statistics.median(gaps):.0f} ms (median of {len(gaps)}; longest {max(gaps):.0f})"
    )


def waiters() -> str:
    holder = subprocess.Popen(
        ["accelprobe", "run", "--gpus", "4", "--", "sh", "-c", "echo; sleep 600"], stdout=subprocess.PIPE
    )
    holder.stdout.readline()
    waiting = [psutil.Popen(["accelprobe", "run", "--", "true"], stderr=subprocess.PIPE) for _ in range(50)]
    for waiter in waiting:
        waiter.stderr.readline()
    time.sleep(3)
    everyone = [process for waiter in waiting for process in (waiter, *waiter.children())]
    before = cpu_seconds(everyone)
    time.sleep(20)
    return f"50 waiters use {(cpu_seconds(everyone) - before) / 20:.1%} of a core together"


def many_inputs() -> str:
    """The machine's speed drifts, so the small batch is run five times before the large one, and five times after."""

    def each_ms(count: int) -> float:
        return 1000 * _batch("--", "true", ":::", *map(str, range(count))) / count

    before, large, after = [each_ms(1000) for _ in range(5)], each_ms(10000), [each_ms(1000) for _ in range(5)]
    small = before + after
    spread = f"{min(small):.1f} to {max(small):.1f}"
    return f"each job costs {statistics.mean(small):.1f} ms of 1,000 inputs ({spread}), and {large:.1f} ms of 10,000"


if __name__ == "__main__":
    for measure in (batch_beside_the_ideal, plain_polling, handover, waiters, many_inputs):
        print(on_machine("four-2080ti", measure), flush=True)
