"""Made-up usage records, for the report's benchmark and its picture."""

from __future__ import annotations

import json
import random
from datetime import datetime, timedelta, timezone
from pathlib import Path

# A task's name, its typical utilisation, its peak MiB and its minutes.
_TASKS = (
    ("ALIGN", 78, 21000, 22),
    ("BASECALL", 91, 33000, 35),
    ("SEGMENT", 34, 3100, 18),
    ("TRACK", 52, 7400, 12),
    ("SORT_BAM", 0, 0, 9),
)
_CARDS = [(f"NVIDIA A100-SXM4-{size}GB", size * 1024) for size in (40, 40, 80, 80)]


def write_records(folder: Path, count: int, points: int = 200) -> None:
    chance = random.Random(1)
    free_at = [datetime(2026, 1, 5, 8, tzinfo=timezone.utc)] * len(_CARDS)
    for number in range(count):
        name, load, peak, minutes = chance.choice(_TASKS)
        card = number % len(_CARDS)
        seconds, peak = minutes * chance.uniform(40, 80), round(peak * chance.uniform(0.75, 1.05))
        load *= chance.uniform(0.75, 1.08)
        device = {
            "uuid": f"GPU-{card:08x}", "name": _CARDS[card][0], "memory_total_mib": _CARDS[card][1],
            "attribution": "process", "utilization_mean": round(load, 1),
            "memory_utilization_mean": round(load * chance.uniform(0.3, 0.6), 1),
            "memory_used_mean_mib": round(peak * 0.8), "memory_used_peak_mib": peak,
            "series": {
                "seconds": [round(seconds * (step + 1) / points, 2) for step in range(points)],
                "utilization": [round(min(100, load * chance.uniform(0.8, 1.2)), 1) for _ in range(points)],
                "memory_used_peak_mib": [peak] * points,
                "power_w": [round(60 + 3 * load, 1)] * points,
            },
        }  # fmt: skip
        record = {"schema": 1, "name": name, "exit_code": 0, "duration_seconds": seconds, "host": "node01"}
        record.update(started=free_at[card].isoformat(), devices=[device])
        (folder / f"{number}.json").write_text(json.dumps(record))
        free_at[card] += timedelta(seconds=seconds + chance.uniform(0, 400))
