"""The report's plots, as images that are part of the page. None of them draws a user's text."""

import base64
import io
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullFormatter, PercentFormatter

from elmmpi.cli.report.markup import Markup, tag

_BLUE, _GREY = "#1f6fb2", "#6b7280"
_PHASES = ("#1f6fb2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#8a8f98", "#f0e442", "#6a3d9a", "#333333")
Curve = Sequence[Mapping[str, float]]


def ridge_curve(curve: Curve, chosen: float) -> Markup:
    """By the loss, which made the choice."""
    axes, ridges = _axes("ridge", "loss"), [point["ridge"] for point in curve]
    axes.plot(ridges, [point["loss"] for point in curve], "o-", color=_BLUE)
    axes.axvline(chosen, color=_GREY, linestyle="--", label=f"used: {chosen:g}")
    if min(ridges) > 0:
        axes.set_xscale("log")
    else:
        axes.set_xscale("symlog", linthresh=min(filter(None, ridges), default=1))
    axes.legend(frameon=False)
    return _image(axes, "The loss at each ridge that was tried")


def size_curve(curve: Curve) -> Markup:
    measure = "error" if "error" in curve[0] else "rmse"
    axes = _axes("neurons", "error" if measure == "error" else "RMSE")
    axes.plot([point["neurons"] for point in curve], [point[measure] for point in curve], "o-", color=_BLUE)
    axes.set_xlim(left=0)
    if measure == "error":
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    return _image(axes, "The error of the network's first neurons")


def residuals(predictions: np.ndarray, means: np.ndarray, deviations: np.ndarray) -> Markup:
    axes = _axes("prediction", "target − prediction")
    axes.axhline(0, color=_GREY, linewidth=1)
    axes.errorbar(predictions, means, deviations, fmt="o", color=_BLUE, markersize=4, elinewidth=1)
    axes.xaxis.set_major_locator(MaxNLocator(5))
    return _image(axes, "Residuals against predictions")


def coverage(sizes: np.ndarray) -> Markup:
    """From the sorted sizes of the residuals."""
    axes, shares = _axes("size of the residual", "rows within it"), np.linspace(0, 0.99, 100)
    axes.plot(np.quantile(sizes, shares), shares, color=_BLUE)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.xaxis.set_major_locator(MaxNLocator(5))
    return _image(axes, "The share of rows with a residual up to each size")


def horizons(errors: Sequence[float], of_the_last_value: Sequence[float]) -> Markup:
    axes, ahead = _axes("steps ahead", "RMSE"), range(1, len(errors) + 1)
    axes.plot(ahead, errors, ".-", color=_BLUE, label="the model")
    axes.plot(ahead, of_the_last_value, ".--", color=_GREY, label="the last value, repeated")
    axes.set_ylim(bottom=0)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    axes.legend(frameon=False)
    return _image(axes, "The error by horizon")


def forecast(lower: Sequence[float], middle: Sequence[float], upper: Sequence[float]) -> Markup:
    axes, ahead = _axes("steps ahead", "forecast"), np.arange(1, len(middle) + 1)
    axes.stairs(upper, np.arange(len(middle) + 1) + 0.5, baseline=lower, fill=True, color=_BLUE, alpha=0.2)
    axes.plot(ahead, middle, ".-", color=_BLUE)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    return _image(axes, "A forecast with its interval")


def importance(shares: Sequence[float]) -> Markup:
    """From the largest down. The bars have numbers, and a table beside them has the names."""
    axes, places = _axes("share", "place"), range(1, len(shares) + 1)
    axes.barh(places, shares, color=_BLUE)
    axes.set(yticks=places, ylim=(len(shares) + 0.6, 0.4))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    return _image(axes, "The shares of the columns that matter most")


def phases(ranks: Sequence[Mapping[str, float]]) -> Markup:
    axes = _axes("seconds", "rank", (9.6, min(1.3 + 0.22 * len(ranks), 4)))
    done, edges = np.zeros(len(ranks)), np.arange(len(ranks) + 1) - 0.5
    for index, name in enumerate(ranks[0]):
        ends = done + [rank.get(name, 0) for rank in ranks]
        colour = _PHASES[index % len(_PHASES)]
        axes.stairs(ends, edges, baseline=done, orientation="horizontal", fill=True, color=colour, label=name)
        done = ends
    if len(ranks) <= 64:
        axes.hlines(edges, 0, done.max(), color="white", linewidth=2)
    axes.set(xlim=(0, done.max() or 1), ylim=(edges[-1], edges[0]))
    axes.yaxis.set_major_locator(MaxNLocator(8, integer=True, min_n_ticks=1))
    axes.figure.legend(loc="outside upper center", ncols=len(_PHASES), frameon=False)
    return _image(axes, "The seconds that each rank spent in each phase")


def _axes(x: str, y: str, size: tuple[float, float] = (4.7, 2.7)) -> Any:
    axes = Figure(figsize=size, layout="constrained").subplots()
    axes.set(xlabel=x, ylabel=y)
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def _image(axes: Any, description: str) -> Markup:
    axes.xaxis.set_minor_formatter(NullFormatter())
    drawn = io.BytesIO()
    axes.figure.savefig(drawn, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    return tag("img", src=f"data:image/svg+xml;base64,{base64.b64encode(drawn.getvalue()).decode()}", alt=description)
