"""The cost of monitoring beside nvitop's collector, and a report of 10,000 tasks."""

from __future__ import annotations

import subprocess
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks.common import cpu_seconds, on_machine, python
from benchmarks.made_up import write_records
from tests.support.records import opened

MONITORS = {
    "accelprobe": "import accelprobe; accelprobe.Monitor(1.0).start()",
    "nvitop": "import nvitop; c = nvitop.ResourceMetricCollector(nvitop.Device.all(), interval=1.0); c.activate('x')",
}
SECONDS = 60


def monitoring() -> list[str]:
    hosts = {
        name: psutil.Popen(python(f"{code}\nimport time; time.sleep(600)"), stderr=subprocess.DEVNULL)
        for name, code in MONITORS.items()
    }
    time.sleep(5)
    families = {name: [host, *host.children()] for name, host in hosts.items()}
    before = {name: cpu_seconds(family) for name, family in families.items()}
    time.sleep(SECONDS)
    return [
        f"{name}: {(cpu_seconds(family) - before[name]) / SECONDS:.2%} of a core, "
        f"{sum(process.memory_info().rss for process in family) / 1e6:.0f} MB resident"
        for name, family in families.items()
    ]


def report(folder: Path) -> str:
    write_records(folder, 10_000)
    started = time.perf_counter()
    subprocess.run(["accelprobe", "report", folder, "-o", folder / "report.html"], check=True)
    built = time.perf_counter() - started
    with opened(folder / "report.html"):  # the browser's own first start is not the page's time
        pass
    with opened(folder / "report.html") as page:
        page.wait_for_selector("#timeline .hm")
        usable = page.evaluate("performance.now()") / 1000
        started = time.perf_counter()
        page.get_by_label("NVIDIA A100-SXM4-40GB").uncheck()
        filtered = time.perf_counter() - started
    return f"10,000 tasks: built in {built:.1f} s, drawn in {usable:.1f} s, filtered in {filtered:.1f} s"


if __name__ == "__main__":
    print(*on_machine("eight-h100", monitoring), sep="\n")
    with tempfile.TemporaryDirectory() as scratch:
        print(report(Path(scratch)))
