"""The manual's plots."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

_COLOURS = ("#1f6fb2", "#8a8f98")


def bars(path: Path, title: str, seconds: Mapping[str, float]) -> None:
    axes = _axes(title)
    colours = [_COLOURS[label.startswith("hpelm")] for label in seconds]
    axes.bar_label(axes.barh(list(seconds), list(seconds.values()), color=colours), fmt=" %.1f s")
    axes.invert_yaxis()
    axes.set_xlabel("seconds, whole process")
    axes.margins(x=0.1)
    _save(axes, path)


def curves(path: Path, title: str, nodes: Sequence[int], hours: Mapping[str, Sequence[float]]) -> None:
    axes = _axes(title)
    for (label, values), colour in zip(hours.items(), _COLOURS, strict=True):
        axes.loglog(nodes, values, "o--", color=colour, label=label)
    axes.set_xticks(nodes, map(str, nodes))
    axes.set_xticks([], minor=True)
    axes.yaxis.set_major_formatter("{x:g}")
    axes.set(xlabel="nodes", ylabel="hours")
    axes.legend(frameon=False)
    _save(axes, path)


def _axes(title: str) -> Any:
    from matplotlib.figure import Figure

    axes = Figure(figsize=(7, 3), layout="constrained").subplots()
    axes.set_title(title, loc="left", fontsize=11)
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def _save(axes: Any, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    axes.figure.savefig(path, dpi=110)
