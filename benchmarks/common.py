"""What the benchmarks share. They need the simulator beside the repository, and root."""

from __future__ import annotations

import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

REPOSITORY = Path(__file__).resolve().parents[1]
RIG = REPOSITORY.parent / "shared" / "rig"
os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

# How each one's own users count GPUs.
PEERS = {
    "accelprobe": "import accelprobe; n = accelprobe.count_gpus()",
    "pynvml": "import pynvml; pynvml.nvmlInit(); n = pynvml.nvmlDeviceGetCount()",
    "Toil": "from toil.lib.accelerators import get_individual_local_accelerators as f; n = len(f())",
    "Ray": "from ray._private.accelerators import get_all_accelerator_managers as managers\n"
    "counts = [(m.get_current_node_num_accelerators(), m.get_current_process_visible_accelerator_ids())\n"
    "          for m in managers() if m.get_resource_name() == 'GPU']\n"
    "n = max(count if ids is None else min(count, len(ids)) for count, ids in counts)",
    "gpustat": "import gpustat; n = len(gpustat.new_query())",
    "nvitop": "from nvitop import Device; n = Device.cuda.count()",
    "GPUtil": "import GPUtil; n = len(GPUtil.getGPUs())",
}


def on_machine(scenario: str, function: Callable[[], Any]) -> Any:
    """Calls a function of a benchmark on a simulated machine, and returns what it returned."""
    module = Path(function.__code__.co_filename).stem
    code = f"import json; from benchmarks import {module}; print(json.dumps({module}.{function.__name__}()))"
    argv = [RIG / "rig", "run", scenario, sys.executable, "-c", code]
    return json.loads(subprocess.check_output(argv, cwd=REPOSITORY).splitlines()[-1])


def python(code: str) -> list[str]:
    return [sys.executable, "-c", code]


def median_ms(commands: Mapping[str, Sequence[str]], rounds: int) -> dict[str, float]:
    """Cold processes, taken in turn so that a change in the machine's load falls on all alike."""
    times: dict[str, list[float]] = {name: [] for name in commands}
    for _ in range(rounds + 1):
        for name, argv in commands.items():
            started = time.perf_counter()
            subprocess.run(argv, cwd="/tmp", stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
            times[name].append(time.perf_counter() - started)
    return {name: round(1000 * statistics.median(own[1:]), 1) for name, own in times.items()}


def cpu_seconds(processes: Sequence[Any]) -> float:
    """From the scheduler's own count: ticks of 10 ms would miss most of these short wake-ups."""
    tasks = (path for process in processes for path in Path(f"/proc/{process.pid}/task").glob("*/schedstat"))
    return sum(int(path.read_text().split()[0]) for path in tasks) / 1e9
