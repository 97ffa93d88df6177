"""The report's plots, as SVG. Only this module needs matplotlib."""

import io
from collections.abc import Callable, Sequence
from typing import Any

from matplotlib import rc_context, ticker
from matplotlib.figure import Figure

from cmlm_plugin.report.analysis import Run

Lines = dict[str, list[tuple[Any, float]]]


def _plot(title: str, x_label: str, lines: Lines, *, log_x: bool = False) -> str:
    figure = Figure(figsize=(4.4, 3.1), layout="constrained")
    axes = figure.subplots()
    for name, points in lines.items():
        axes.plot(*zip(*points, strict=True), "o-", markersize=4, label=name)
    axes.set(title=title, xlabel=x_label)
    if log_x:
        axes.set_xscale("log")
        axes.xaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_formatter(ticker.NullFormatter())
    axes.grid(alpha=0.3)
    axes.legend(fontsize="small")
    text = io.StringIO()
    with rc_context({"svg.fonttype": "none"}):
        figure.savefig(
            text, format="svg", metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"])
        )
    return "<svg" + text.getvalue().partition("<svg")[2]


def plots(runs: Sequence[Run]) -> list[str]:
    usable = [run for run in runs if run.candidates]
    most_passes, most_lengths = usable[-1].passes, usable[-1].candidates

    def by_lengths(x: Callable[[Run], Any], field: str) -> Lines:
        lines: Lines = {}
        for run in usable:
            lines.setdefault(f"l={run.candidates}", []).append((x(run), getattr(run, field)))
        return lines

    def against_passes(title: str, field: str) -> str:
        return _plot(title, "passes T", by_lengths(lambda run: str(run.passes), field))

    def against_lengths(title: str, field: str, shown: Sequence[Run]) -> str:
        lines: Lines = {}
        for run in shown:
            point = str(run.candidates or "gold"), getattr(run, field)
            lines.setdefault(f"T={run.passes}", []).append(point)
        return _plot(title, "length candidates l", lines)

    by_length: Lines = {
        run.name: [*run.by_length.items()] for run in usable if run.candidates == most_lengths
    }
    return [
        against_passes("BLEU", "bleu"),
        against_passes("chrF", "chrf"),
        against_passes("Repeated tokens, %", "repeats"),
        _plot("BLEU by length", "pieces in the reference", by_length),
        against_lengths("BLEU", "bleu", runs),
        against_lengths(
            "Length recall, %", "recall", [run for run in usable if run.passes == most_passes]
        ),
        _plot(
            "BLEU against time", "ms a sentence", by_lengths(lambda run: run.ms, "bleu"), log_x=True
        ),
    ]
