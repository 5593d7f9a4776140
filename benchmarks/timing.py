"""Times several ways of doing the same work, side by side."""

import statistics
import time
from collections.abc import Callable, Mapping

import numpy as np
from numpy.typing import ArrayLike


def time_side_by_side(
    calls: Mapping[str, Callable[[], object]], rounds: int, turn_seconds: float = 0.15, settle_seconds: float = 0.06
) -> dict[str, float]:
    """The seconds that each call takes: the median of its turns, each of which is the median of its calls.

    The calls take turns, so a change in the machine's speed meets them all. A turn begins with a pause, in
    which the last library's threads stop spinning, and one untimed call.
    """
    turns: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            time.sleep(settle_seconds)
            call()
            times: list[float] = []
            end = time.perf_counter() + turn_seconds
            while not times or time.perf_counter() < end:
                start = time.perf_counter()
                call()
                times.append(time.perf_counter() - start)
            turns[name].append(statistics.median(times))
    return {name: statistics.median(times) for name, times in turns.items()}


def check_agreement(name: str, result: ArrayLike, expected: ArrayLike, tolerance: float) -> float:
    """The relative L2 error, after checking that it is within the tolerance."""
    error = float(np.linalg.norm(np.ravel(result) - np.ravel(expected)) / np.linalg.norm(np.ravel(expected)))
    if not error <= tolerance:
        raise SystemExit(f"{name} disagrees with PyTorch: the relative error is {error:.2g}")
    return error


class Table:
    """Prints a Markdown table row by row, with mpsnn's ratio to the fastest peer, and their geometric mean."""

    def __init__(self, heading: str, peers: list[str], unit: str = "ms") -> None:
        self.names = ["mpsnn", *peers]
        self.scale = {"ms": 1e3, "µs": 1e6}[unit]
        self.ratios: dict[str, float] = {}
        print(f"| {heading} | {' | '.join(f'{name}, {unit}' for name in self.names)} | Ratio |")
        print("|---|" + "---:|" * (len(self.names) + 1))

    def add(self, row: str, seconds: Mapping[str, float]) -> None:
        self.ratios[row] = min(time for name, time in seconds.items() if name != "mpsnn") / seconds["mpsnn"]
        cells = [_three_digits(seconds[name] * self.scale) if name in seconds else "" for name in self.names]
        print(f"| {row} | {' | '.join(cells)} | {self.ratios[row]:.2f} |", flush=True)

    def draw(self, path: str) -> None:
        from matplotlib import pyplot

        figure, axes = pyplot.subplots(figsize=(7, 1 + len(self.ratios) / 4), layout="constrained")
        axes.bar_label(axes.barh(list(self.ratios), list(self.ratios.values())), fmt="%.2f", padding=3)
        axes.axvline(1, color="black", linewidth=0.8)
        axes.invert_yaxis()
        axes.set(xlabel="speed, as a multiple of the fastest peer's", xmargin=0.1)
        figure.savefig(path)

    def finish(self) -> None:
        ratios = self.ratios.values()
        print(f"\nGeometric mean {statistics.geometric_mean(ratios):.2f}, lowest {min(ratios):.2f}")


def _three_digits(number: float) -> str:
    return np.format_float_positional(number, 3, unique=False, fractional=False, trim="-")
