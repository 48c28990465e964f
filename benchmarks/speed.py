"""The cold count beside its peers, a repeat call, and doctor."""

from __future__ import annotations

import subprocess
from pathlib import Path

from benchmarks.common import PEERS, median_ms, on_machine, python

COUNTS = {**PEERS, "Toil": "from toil.lib.accelerators import count_nvidia_gpus; count_nvidia_gpus()"}
REPEAT = """
import resource, timeit, accelprobe
accelprobe.count_gpus()
peak = lambda who: resource.getrusage(who).ru_maxrss / 1024
each = min(timeit.repeat(accelprobe.count_gpus, number=1000)) * 1000
print(each, peak(resource.RUSAGE_SELF), peak(resource.RUSAGE_CHILDREN))
"""


def eight_cards() -> dict[str, float]:
    close = {name: python(COUNTS[name]) for name in ("accelprobe", "pynvml", "gpustat", "nvitop", "GPUtil")}
    commands = {"accelprobe count": ["accelprobe", "count"], "accelprobe doctor": ["accelprobe", "doctor"]}
    return median_ms(close | commands, 41) | median_ms({name: python(COUNTS[name]) for name in ("Toil", "Ray")}, 7)


def slow_driver() -> dict[str, float]:
    Path("/run/.rig/system/nvml_init").write_text("500")
    return median_ms({name: python(COUNTS[name]) for name in ("accelprobe", "pynvml")}, 15)


def no_gpu() -> dict[str, float]:
    codes = {"accelprobe": COUNTS["accelprobe"], "python -c pass": "pass", "pynvml": COUNTS["pynvml"]}
    return median_ms({name: python(code) for name, code in codes.items()}, 61) | median_ms(
        {"Toil": python(COUNTS["Toil"])}, 7
    )


def repeat() -> list[float]:
    return [float(word) for word in subprocess.check_output(python(REPEAT), cwd="/tmp").split()]


if __name__ == "__main__":
    for scenario, measure in (("eight-h100", eight_cards), ("eight-h100", slow_driver), ("cpu", no_gpu)):
        times = on_machine(scenario, measure)
        print(measure.__name__)
        for name, milliseconds in times.items():
            print(f"  {name:20} {milliseconds:7.1f} ms   ours / this: {times['accelprobe'] / milliseconds:.2f}")
    print("repeat call {:.1f} us; peak resident {:.1f} MB, child {:.1f} MB".format(*on_machine("eight-h100", repeat)))
