"""Results, and their three forms: JSON, a table and a plot."""

import json
import math
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Self

from benchmarks import recorded


@dataclass
class Row:
    name: str
    hardware: str
    flops: float
    seconds: dict[str, float] = field(default_factory=dict)
    errors: dict[str, float] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)  # Why a contender was not timed.
    bytes: int = 0  # If given, speeds are of reading these.
    sustained: bool = False

    @property
    def unit(self) -> str:
        return "GB/s" if self.bytes else "TFLOP/s"

    def speed(self, contender: str) -> float:
        """NaN for a contender that was not timed, which then spreads to its means and ratios."""
        if contender == recorded.LABEL and not self.sustained:  # Its figures are of bursts.
            return recorded.estimate_fa3(self.name, self.hardware, self.speed("cudnn"))
        return (self.bytes / 1e9 or self.flops / 1e12) / self.seconds.get(contender, math.nan)


@dataclass
class Report:
    setup: dict[str, str]
    rows: list[Row] = field(default_factory=list)

    @classmethod
    def read(cls, path: Path) -> Self:
        saved = json.loads(path.read_text(encoding="utf-8"))
        return cls(saved["setup"], [Row(**row) for row in saved["rows"]])

    def write(self, path: Path) -> None:
        path.write_text(json.dumps(asdict(self), indent=2) + "\n", encoding="utf-8")

    def groups(self) -> list[list[Row]]:
        groups: dict[str, list[Row]] = {}
        for row in self.rows:
            groups.setdefault(row.name.partition("-")[0], []).append(row)
        return list(groups.values())

    def table(self) -> str:
        """One Markdown table for each group of rows."""
        setup = ", ".join(f"{name} {value}" for name, value in self.setup.items())
        notes = [recorded.NOTE] if any(map(_has_recorded_peer, self.groups())) else []
        return "\n\n".join([*map(_table, self.groups()), *notes, setup])

    def plot(self, path: Path) -> None:
        from matplotlib.figure import Figure  # noqa: PLC0415 - only a plot needs matplotlib.

        groups = self.groups()
        colours = {
            name: f"C{i}" for i, name in enumerate([*_contenders(self.rows), recorded.LABEL])
        }
        heights = [len(rows) + 0.5 for rows in groups]
        figure = Figure(figsize=(9, 0.45 * sum(heights) + 0.8 * len(groups)), layout="constrained")
        panels = figure.subplots(len(groups), squeeze=False, height_ratios=heights)
        for axes, rows in zip(panels.flat, groups, strict=True):
            names = _columns(rows)
            width = 0.8 / max(len(names), 1)
            for i, name in enumerate(names):
                places = [y - 0.4 + (i + 0.5) * width for y in range(len(rows))]
                speeds = [row.speed(name) for row in rows]
                axes.barh(places, speeds, width, label=name, color=colours[name])
            axes.set_yticks(range(len(rows)), [row.name for row in rows])
            axes.set_ylim(len(rows) - 0.5, -0.5)
            axes.set_xlabel(f"{rows[0].unit} on {rows[0].hardware}")
            axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
        figure.savefig(path, dpi=130)


def _contenders(rows: list[Row]) -> list[str]:
    return list(dict.fromkeys(name for row in rows for name in [*row.seconds, *row.failures]))


def _has_recorded_peer(rows: list[Row]) -> bool:
    known = any(not math.isnan(row.speed(recorded.LABEL)) for row in rows)
    return known and "fa3" not in _contenders(rows)


def _columns(rows: list[Row]) -> list[str]:
    return _contenders(rows) + ([recorded.LABEL] if _has_recorded_peer(rows) else [])


def _table(rows: list[Row]) -> str:
    names = _columns(rows)
    peers = [name for name in names if name != "kiln"] if "kiln" in names else []
    speeds = {row.name: {name: row.speed(name) for name in names} for row in rows}
    if len(rows) > 1:
        speeds["geometric mean"] = {
            name: math.exp(fmean(math.log(row.speed(name)) for row in rows)) for name in names
        }

    lines = [[f"{rows[0].unit}, {rows[0].hardware}", *names, *(f"kiln / {peer}" for peer in peers)]]
    for label, speed in speeds.items():
        figures = [format_speed(speed[name]) for name in names]
        ratios = [_format_ratio(speed["kiln"] / speed[peer]) for peer in peers]
        lines.append([label, *figures, *ratios])

    first, *rest = (max(map(len, column)) for column in zip(*lines, strict=True))
    lines.insert(1, ["-" * first, *("-" * (width - 1) + ":" for width in rest)])
    return "\n".join(
        "| " + " | ".join([label.ljust(first), *map(str.rjust, cells, rest)]) + " |"
        for label, *cells in lines
    )


def format_speed(value: float) -> str:
    return "-" if math.isnan(value) else format(value, ".0f" if value >= 100 else "#.3g")


def _format_ratio(value: float) -> str:
    return "-" if math.isnan(value) else f"{value:.2f}"
