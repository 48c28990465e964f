"""Each card's utilisation over the whole period, in a fixed number of bins. Pure."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from accelprobe.usage.report.rows import Row, Steps

BINS = 240
_MOST_CARDS = 128


def timeline(rows: Sequence[Row], steps: Sequence[Steps]) -> dict[str, Any] | None:
    timed = [(row, own, start) for row, own in zip(rows, steps) if row.hours and (start := row.start_time) is not None]
    if not timed:
        return None
    first = min(start for _, _, start in timed)
    width = max(max(start + row.hours * 3600 for row, _, start in timed) - first, 1e-3) / BINS
    cards: dict[tuple[str, str, str], list[_Bin]] = {}
    for row, own, start in timed:
        key = (row.host or "", row.uuid or "", row.gpu or "")
        if key in cards or len(cards) < _MOST_CARDS:
            bins = cards.get(key) or cards.setdefault(key, [_Bin() for _ in range(BINS)])
            _spread(bins, row, own if row.hours * 3600 > 2 * width else [], (start - first) / width, width)
    return {
        "start": first,
        "step": width,
        "cards": [
            {
                "label": f"{host} {uuid[:12]}".strip(),
                "gpu": gpu,
                "load": [None if one.load is None else round(min(100, one.load)) for one in bins],
                "task": [one.task for one in bins],
            }
            for (host, uuid, gpu), bins in sorted(cards.items())
        ],
    }


class _Bin:
    load: float | None = None
    task: str | None = None


def _spread(bins: list[_Bin], row: Row, steps: Steps, origin: float, width: float) -> None:
    """Tasks that share a card add up, each by the share of the bin that it covers."""
    length = row.hours * 3600
    begin = origin
    for end_seconds, load in [*steps, (length, steps[-1][1] if steps else row.utilization_mean)]:
        end = origin + min(end_seconds, length) / width
        for number in range(int(begin), min(BINS, int(end) + 1)):
            if (covered := min(end, number + 1) - max(begin, number)) > 0:
                bins[number].task = row.task
                if load is not None:
                    bins[number].load = (bins[number].load or 0) + load * covered
        begin = max(begin, end)
