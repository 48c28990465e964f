"""Means weighted by time, in bounded memory. Pure."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Optional

Values = Mapping[str, Optional[float]]
MOST_POINTS = 256


class Tally:
    """For each named figure: its integral over time, the time for which it was known, and its peak."""

    def __init__(self) -> None:
        self._figures: dict[str, list[float]] = {}

    def add(self, values: Values, seconds: float) -> None:
        for name, value in values.items():
            if value is not None:
                self._add(name, value * seconds, seconds, value)

    def _add(self, name: str, integral: float, seconds: float, peak: float) -> None:
        figure = self._figures.setdefault(name, [0.0, 0.0, peak])
        figure[0] += integral
        figure[1] += seconds
        if peak > figure[2]:
            figure[2] = peak

    def absorb(self, other: Tally) -> None:
        for name, figure in other._figures.items():
            self._add(name, *figure)

    def mean(self, name: str, digits: int = 1) -> float | None:
        figure = self._figures.get(name)
        return None if figure is None else round(figure[0] / figure[1] if figure[1] else figure[2], digits)

    def peak(self, name: str) -> float | None:
        return round(self._figures[name][2], 1) if name in self._figures else None

    def integral(self, name: str) -> float | None:
        return round(self._figures[name][0], 1) if name in self._figures else None


class Series:
    """Points in time. When there are too many, neighbours merge, and each keeps the higher peak."""

    def __init__(self) -> None:
        self.ends: list[float] = []
        self.points: list[Tally] = []
        self._samples_per_point, self._samples_in_last = 1, 1

    def add(self, values: Values, seconds: float, end: float) -> None:
        if self._samples_in_last >= self._samples_per_point:
            if len(self.points) == MOST_POINTS:
                self._thin()
            self.points.append(Tally())
            self.ends.append(end)
            self._samples_in_last = 0
        self.points[-1].add(values, seconds)
        self.ends[-1] = end
        self._samples_in_last += 1

    def _thin(self) -> None:
        for kept, merged in zip(self.points[::2], self.points[1::2]):
            kept.absorb(merged)
        self.points, self.ends = self.points[::2], self.ends[1::2]
        self._samples_per_point *= 2
