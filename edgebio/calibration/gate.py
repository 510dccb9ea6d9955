"""The accuracy gate: a lower precision beside FP32, on samples that did not set its scales."""

import math
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from edgebio.arrays import Array, Floats, unit
from edgebio.bundle.gates import Budget, Comparison, GateResult
from edgebio.bundle.manifest import DETECTOR, MODEL
from edgebio.bundle.selftest import Inference, Tensors
from edgebio.calibration.data import Group
from edgebio.calibration.decisions import SCORERS, Comparisons, Scores, compare
from edgebio.calibration.liveness import MOST_DRIFT, liveness_drift
from edgebio.calibration.sufficiency import clip_shortfall, face_shortfall, sample_shortfall
from edgebio.errors import InputError
from edgebio.graph.precision.error_metric import ErrorMetric
from edgebio.progress import track
from edgebio.recognition.pipeline import Pipeline

_CHECKPOINTS = (32, 128, 384)
"""Counts of samples after which a form that cannot pass is given up."""


@dataclass(frozen=True)
class Form:
    """One way to run one network. Equal ids give equal results, which are worked out once."""

    id: Hashable
    open: Callable[[], Inference] = field(compare=False)


_Route = tuple[Form | None, Form]
"""The detector and the main network, which together make an embedding of a frame."""


class Gate:
    """Holds the FP32 results of a group, and judges other forms of the networks against them."""

    def __init__(self, reference: Pipeline, group: Group) -> None:
        self._reference, self._group = reference, group
        self._exact = [reference.run(inputs) for inputs in track(group.inputs, "Running FP32")]
        if not all(np.isfinite(value).all() for one in self._exact for value in one.values()):
            raise InputError("even in FP32, a sample gives outputs that are not finite. Remove it")
        self._metric = ErrorMetric(self._exact)
        self._inputs: dict[Form | None, tuple[list[Tensors], int]] = {None: (group.inputs, 0)}
        self._outputs: dict[_Route, tuple[Array, Floats]] = {}
        self._scores: dict[tuple[Comparison, _Route | None, Form | None], Scores] = {}
        self._drifts: dict[Form, float] = {}
        if group.people:
            self._embeddings = embeddings_of(self._exact)
            self._comparisons = Comparisons(reference.bundle, group.people, self._embeddings)

    def shortfall(self, budget: Budget, network: str = MODEL) -> str:
        """What the data lacks for judging a network by this budget; empty if it is enough."""
        if not (people := self._group.people):
            return sample_shortfall(budget, len(self._exact))
        return (face_shortfall if network == MODEL else clip_shortfall)(budget, people)

    def require_enough(self, budgets: Iterable[Budget]) -> None:
        """Refuse data on which nothing could pass, before any work is spent on it."""
        if shortfall := next(filter(None, map(self.shortfall, budgets)), ""):
            raise InputError(f"too little data: {shortfall}")

    def judge(self, forms: Mapping[str, Form], budget: Budget, ran_on: str) -> GateResult:
        """A network that `forms` leaves out runs in FP32; the main one must be there."""
        route = forms.get(DETECTOR), forms[MODEL]
        cosines, embeddings = self._run(route, budget)
        misses, probes = [], {}
        differing = self._inputs[route[0]][1]
        if differing > (allowed := math.ceil(budget.false_rejects * len(self._group.origins))):
            misses.append(f"other faces are found in {differing} samples, and {allowed} allowed")
        for name in self._reference.bundle.networks_for("liveness"):
            if name in forms and (drift := self.drift(name, forms[name])) > MOST_DRIFT:
                misses.append(
                    f"the {name}'s probability moves by {drift:.2g}, and {MOST_DRIFT} allowed"
                )
        for name, value, limit in (
            ("mean", cosines.mean(), budget.mean_cosine),
            ("lowest", cosines.min(), budget.min_cosine),
        ):
            if value < limit:
                misses.append(f"the {name} cosine to FP32 is {value:.5f}, and {limit} is needed")
        for probe in self._comparisons.probes if self._group.people and not misses else ():
            exact = self._score(probe, self._embeddings, None, None)
            found = self._score(probe, embeddings, route, forms.get(SCORERS.get(probe, "")))
            probes[probe], broken = compare(self._reference.bundle, probe, exact, found, budget)
            misses += broken
        return GateResult(
            passed=not misses and not self.shortfall(budget),
            shortfall=self.shortfall(budget),
            misses=tuple(misses),
            ran_on=ran_on,
            budget=budget,
            samples=len(cosines),
            people=len(set(self._group.people)),
            mean_cosine=float(cosines.mean()),
            min_cosine=float(cosines.min()),
            probes=probes,
        )

    def drift(self, network: str, form: Form) -> float:
        """See `liveness_drift`."""
        if form not in self._drifts:
            self._drifts[form] = liveness_drift(self._reference, self._group, network, form.open())
        return self._drifts[form]

    def _run(self, route: _Route, budget: Budget) -> tuple[Array, Floats]:
        """Each sample's cosine and embedding, or only the first few cosines of a hopeless form."""
        if route in self._outputs:
            return self._outputs[route]
        detector, form = route
        if detector and detector not in self._inputs:
            detect = detector.open()
            self._inputs[detector] = self._group.found_by(
                self._reference.face_input, lambda blob: detect({"input": blob})
            )
        run, order = form.open(), np.random.default_rng(0).permutation(len(self._exact))
        cosines = np.empty(len(order))
        embeddings = (
            np.empty_like(self._embeddings) if self._group.people else np.empty(0, np.float32)
        )
        for count, index in enumerate(order, 1):
            found, exact = run(self._inputs[detector][0][index]), self._exact[index]
            cosines[count - 1] = self._metric.cosine(found, exact)
            if self._group.people and cosines[count - 1] > -1:
                embeddings[index] = embeddings_of([found])[0]
                cosines[count - 1] = min(1, embeddings[index] @ self._embeddings[index])
            so_far = cosines[:count]
            if count in _CHECKPOINTS and (
                so_far.min() < budget.min_cosine
                or so_far.mean() + 3 * so_far.std() / count**0.5 < budget.mean_cosine
            ):
                return so_far, embeddings
        return self._outputs.setdefault(route, (cosines, embeddings))

    def _score(
        self, probe: Comparison, embeddings: Floats, model: _Route | None, scorer: Form | None
    ) -> Scores:
        if (probe, model, scorer) not in self._scores:
            run = scorer.open() if scorer else fp32_scorer(self._reference, probe)
            self._scores[probe, model, scorer] = self._comparisons.score(probe, embeddings, run)
        return self._scores[probe, model, scorer]


def fp32_scorer(reference: Pipeline, probe: Comparison) -> Inference | None:
    """The network that scores this kind of probe, if there is one."""
    if SCORERS.get(probe) not in reference.bundle.manifest.networks:
        return None
    return partial(reference.backend.run, SCORERS[probe])


def embeddings_of(outputs: list[Tensors]) -> Floats:
    """The main network's outputs as rows of unit length."""
    return unit(np.concatenate([output["embedding"] for output in outputs]))
