# SPDX-License-Identifier: MIT
"""A measured figure with its spread and its target, and the tables made of them."""
import dataclasses
import operator
import statistics
from typing import Callable, Iterable, Optional, Sequence

RELATIONS: dict[str, Callable[[float, float], bool]] = {
    "at least": operator.ge, "at most": operator.le, "under": operator.lt}


@dataclasses.dataclass(frozen=True)
class Figure:
    what: str
    values: Sequence[float]  # one a round; the target is for their median
    unit: str
    target: Optional[tuple[str, float]] = None  # a key of RELATIONS, and the bound
    beside: str = ""

    def holds(self) -> bool:
        if not self.target:
            return True
        return RELATIONS[self.target[0]](statistics.median(self.values), self.target[1])

    def measured(self) -> str:
        low, high = number(min(self.values)), number(max(self.values))
        return middle(self.values, self.unit) + (f" ({low} to {high})" if low != high else "")

    def wanted(self) -> str:
        if not self.target:
            return ""
        relation, bound = self.target
        text = f"{relation} {bound:g}{self.unit}" if bound else "0"
        return text if self.holds() else f"{text}: MISSED"


def number(value: float) -> str:
    if abs(value) >= 100 or value == int(value):
        return f"{value:,.0f}"
    return f"{value:.1f}" if abs(value) >= 10 else f"{value:.2f}"


def middle(values: Iterable[float], unit: str) -> str:
    return number(statistics.median(values)) + unit


def ratios(above: Iterable[float], below: Iterable[float]) -> list[float]:
    return [a / b for a, b in zip(above, below, strict=True)]


def percentile_99(values: Iterable[float]) -> float:
    ordered = sorted(values)
    return ordered[len(ordered) * 99 // 100]


def nothing_lost(counts: Iterable[int], beside: str = "") -> Figure:
    return Figure("... samples lost, in all rounds", [sum(counts)], "", ("at most", 0), beside)


def as_text(row: str, figure: Figure) -> str:
    target = f"  [{figure.wanted()}]" if figure.target else ""
    beside = f"\n{'':14}{figure.beside}" if figure.beside else ""
    return f"{row:10}{figure.what}: {figure.measured()}{target}{beside}".replace("`", "")


def as_markdown(results: dict[str, list[Figure]]) -> str:
    lines = ["| row | figure | measured | target | from |", "|---|---|---|---|---|"]
    for row, figures in results.items():
        for figure in figures:
            cells = [f"`{row}`" if figure is figures[0] else "", figure.what, figure.measured(),
                     figure.wanted(), figure.beside]
            lines.append("| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |")
    return "\n".join(lines) + "\n"
