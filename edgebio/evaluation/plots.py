"""DET, CMC and score plots."""

import base64
import io
from collections.abc import Mapping
from statistics import NormalDist
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from edgebio.arrays import Array
from edgebio.evaluation.metrics import Trials
from edgebio.evaluation.result import AtThreshold

_TICKS = (1e-4, 1e-3, 0.01, 0.05, 0.2, 0.5, 0.8)
_RANKS = 20


def protocol_plots(methods: Mapping[str, Trials], at: AtThreshold | None) -> dict[str, str]:
    """Each plot's title and its image as a data address. The first method is the deployed one."""
    det, cmc, scores = (Figure((4.2, 3.6), layout="constrained").subplots() for _ in range(3))
    _det(det, methods, at)
    _cmc(cmc, methods)
    _scores(scores, next(iter(methods.values())), at.threshold if at else None)
    plots = {"DET curve": det, "CMC curve": cmc, "Scores": scores}
    return {title: _address(axes, title) for title, axes in plots.items()}


def _det(axes: Axes, methods: Mapping[str, Trials], at: AtThreshold | None) -> None:
    pairs = next(iter(methods.values())).roc.impostor.counts.sum()
    floor = max((tick for tick in _TICKS[:2] if tick <= 1 / pairs), default=_TICKS[0])

    def deviate(rates: Array) -> Array:
        return np.vectorize(NormalDist().inv_cdf)(np.clip(rates, floor, 1 - floor))

    for index, (name, trials) in enumerate(methods.items()):
        far, tar = map(deviate, trials.roc.curve())
        start = np.searchsorted(far, far[0], "right") - 1
        axes.plot(far[start:], -tar[start:], label=name, **_line(index))
    ticks = np.array([tick for tick in _TICKS if tick >= floor])
    places, labels = deviate(ticks), [f"{100 * tick:g}" for tick in ticks]
    limits = places[0] - 0.05, places[-1]
    axes.plot(limits, limits, color="0.8", linewidth=0.6)
    if at:
        point = deviate(np.array([at.false_match_rate, at.false_reject_rate])).clip(*limits)
        axes.plot(*point, "o", color="black", label="stored threshold", zorder=4, clip_on=False)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_ticks(places, [f"≤{labels[0]}", *labels[1:]])
    axes.set(
        xlim=limits, ylim=limits, xlabel="Strangers who pass (%)", ylabel="Genuine refused (%)"
    )


def _cmc(axes: Axes, methods: Mapping[str, Trials]) -> None:
    for index, (name, trials) in enumerate(methods.items()):
        ranks = np.arange(1, min(_RANKS, trials.people) + 1)
        found = 100 * (trials.ranks <= ranks[:, None]).mean(axis=1)
        axes.plot(ranks, found, label=name, marker=".", **_line(index))
    axes.set_xticks(ranks if len(ranks) <= 10 else [1, *ranks[4::5]])
    axes.set(xlabel="Rank", ylabel="Identified (%)")
    axes.set_ylim(max(axes.get_ylim()[0], -1), min(axes.get_ylim()[1], 100.5))


def _scores(axes: Axes, trials: Trials, threshold: float | None) -> None:
    sides = {"impostor": trials.roc.impostor, "genuine": trials.roc.genuine}
    finite = {name: pairs.take(np.isfinite(pairs.scores)) for name, pairs in sides.items()}
    bins = np.histogram_bin_edges(
        np.concatenate([p.scores for p in finite.values()], dtype=float), 50
    )
    for (name, pairs), colour in zip(finite.items(), ("C7", "C0"), strict=True):
        shares = (
            np.histogram(pairs.scores, bins, weights=pairs.counts)[0] / sides[name].counts.sum()
        )
        axes.stairs(100 * shares, bins, fill=True, alpha=0.55, color=colour, label=name)
    if threshold is not None:
        axes.axvline(threshold, color="black", linestyle="--", linewidth=1, label="threshold")
    axes.set(xlabel="Score", ylabel="Pairs (%)")


def _line(index: int) -> dict[str, Any]:
    """The deployed method stands out, and the baselines differ by their dashes."""
    if not index:
        return {"linewidth": 2.2, "zorder": 3, "color": "C0"}
    dashes = ("-", "--", "-.", ":")[(index - 1) % 4]
    return {"linewidth": 1.1, "zorder": 2, "color": "0.35" if index < 5 else "0.7", "ls": dashes}


def _address(axes: Axes, title: str) -> str:
    axes.set_title(title, loc="left", fontsize=11)
    axes.grid(alpha=0.25)
    axes.legend(fontsize=8)
    buffer = io.BytesIO()
    axes.figure.savefig(buffer, format="svg", metadata=dict.fromkeys(("Creator", "Date")))  # type: ignore[union-attr]
    return "data:image/svg+xml;base64," + base64.b64encode(buffer.getvalue()).decode()
