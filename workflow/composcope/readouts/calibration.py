"""Fit a `Readout` from training rows alone, by rehearsing on parts of them.

Each rehearsal leaves out some groups of images and some seen cells, fits the heads on the rest, and
scores the images that it left out. Those show how seen and unseen images behave, which decides two
things: how much of the logistic head to mix into each additive head, and each gate's threshold.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy.special import expit, ndtri

from composcope.arrays import Floats, Integers, Mask
from composcope.concepts.design import concept_slices, design_gram, gram_inverse, means_by
from composcope.concepts.groups import halves
from composcope.concepts.pairs import PairTable
from composcope.evaluation.sample import Sample
from composcope.evaluation.training import raw_points, train
from composcope.probes.probe import NEVER, Probe
from composcope.readouts.gates import Contest, Gate, Readout, best_cells

MIXES = (0.0, 0.5, 1.0)
"""The logistic head's possible shares."""
RARE_SHARE = 0.1
"""A cell with under this share of the images of a typical image's cell is treated as unseen."""

_MOST_GATES = 6
_FEW_CELLS = 8
_PARTS = 4
_ENOUGH_ROWS = 4000
# A mix must gain this much in the rehearsals to replace the default.
_NOTABLE_GAIN, _NOTABLE_GAIN_WITHOUT_GATE = 0.06, 0.005
_NOTABLE_GAIN_OF_ONE_LEAD = 0.01
# Above 0.7 the threshold would cut into seen images that are only a little unusual.
_THRESHOLDS = np.r_[-np.geomspace(20, 1.1, 25), np.linspace(-1, 0.7, 35)]
_SMOOTHING = 0.05
# The rehearsals hide few cells, and one bad cell can cost much. So these leads of imagined unseen
# images count as a few more cells. They were chosen on photographs of cards.
_PRIOR_LEADS = 0.7 * ndtri((np.arange(200) + 0.5) / 200)
_PRIOR_CELLS = 4


@dataclass(frozen=True)
class _Heads:
    """Both probes, fitted on the `trained` rows. `scales` bring each additive head to the other's
    size."""

    trained: Integers
    additive: Probe
    logistic: Probe
    scales: list[float]

    @classmethod
    def fit(cls, rows: Sample, trained: Integers, concepts: Sequence[int]) -> "_Heads":
        alone = rows.subset(trained)
        additive, logistic = (
            train(alone, probe, np.ones(len(trained), bool), concepts, tolerance=1e-4)
            for probe in ("additive", "logistic")
        )
        some = raw_points(rows, trained[:: 1 + len(trained) // 2000])
        scales = [
            float((some @ theirs.T).std(axis=0).mean() / ((some @ ours.T).std(axis=0).mean() or 1))
            or 1.0
            for ours, theirs in zip(additive.heads, logistic.heads, strict=True)
        ]
        return cls(trained, additive, logistic, scales)

    def mixed(self, mixes: Sequence[float]) -> Probe:
        """Each concept's head with its own share of the logistic one."""
        sizes = self.additive.sizes
        ours = np.repeat((1 - np.array(mixes)) * self.scales, sizes)
        theirs = np.repeat(mixes, sizes)
        weights = ours[:, None] * self.additive.weights + theirs[:, None] * self.logistic.weights
        return Probe(weights, ours * self.additive.bias + theirs * self.logistic.bias, sizes)


@dataclass(frozen=True)
class _Rehearsal:
    """`hidden` is a table of the seen cells that the heads were not shown, if any."""

    heads: _Heads
    scored: Integers
    hidden: Mask | None = None
    easing: Floats | None = None


class Calibrator:
    """Heads for some `concepts` from the `trained` rows. `validation` rows replace the
    rehearsals."""

    def __init__(
        self,
        rows: Sample,
        trained: Integers,
        concepts: Sequence[int],
        seed: int,
        validation: Integers | None = None,
    ) -> None:
        self._rows, self._trained, self._concepts = rows, trained, list(concepts)
        self._rng = np.random.default_rng([seed, 10])
        self.heads = _Heads.fit(rows, trained, concepts)
        self._familiar = self._gated_pairs()
        self._validation = validation if validation is not None and len(validation) else None
        self._rehearsals = {pair: self._rehearse(pair) for pair in self._familiar}

    def readout(self, candidates: Mask | None = None) -> Readout:
        """With two concepts, `candidates` may limit the cells that
        compete."""
        mixes: dict[int, float] = {}
        chosen = {}
        for pair in self._familiar:
            options = list(
                dict.fromkeys((mixes.get(pair[0], mix), mixes.get(pair[1], mix)) for mix in MIXES)
            )
            found = {each: self._best_threshold(pair, each, candidates, False) for each in options}
            best = max(
                found, key=lambda each: found[each][1] + _NOTABLE_GAIN * (each == options[0])
            )
            mixes |= dict(zip(pair, best, strict=True))
            # Among many cells, each one's own lead is mostly noise, and one for all does better.
            threshold, score = self._best_threshold(pair, best, candidates, True)
            even = score > found[best][1] + _NOTABLE_GAIN_OF_ONE_LEAD
            chosen[pair] = threshold if even else found[best][0], even
        if len(mixes) < len(self._concepts):
            mixes = dict(enumerate(self._best_mixes())) | mixes
        probe = self.heads.mixed([mixes[place] for place in range(len(self._concepts))])
        gates = []
        for pair, (threshold, even) in chosen.items():
            seen = self._familiar[pair]
            unseen = ~seen & self._possible(pair, candidates)
            gates.append(
                Gate(pair, self._leads(probe, self._trained, pair, seen, unseen, even), threshold)
            )
        return Readout(probe, gates)

    def _cells(self, numbers: Integers, pair: tuple[int, int]) -> Integers:
        first, second = (self._rows.codes[numbers, self._concepts[place]] for place in pair)
        return np.asarray(first.astype(np.int64) * self.heads.additive.sizes[pair[1]] + second)

    def _counts(self, numbers: Integers, pair: tuple[int, int]) -> Integers:
        shape = [self.heads.additive.sizes[place] for place in pair]
        return np.bincount(self._cells(numbers, pair), minlength=shape[0] * shape[1]).reshape(shape)

    def _possible(self, pair: tuple[int, int], candidates: Mask | None = None) -> Mask:
        """The cells whose two values both occur in training."""
        counts = self._counts(self._trained, pair)
        known = np.outer(counts.any(axis=1), counts.any(axis=0))
        return known if candidates is None else known & (candidates | (counts > 0))

    def _gated_pairs(self) -> dict[tuple[int, int], Mask]:
        """The pairs of concepts with the most unseen or rare cells, and their other cells."""
        found = {}
        for pair in combinations(range(len(self._concepts)), 2):
            counts = self._counts(self._trained, pair)
            familiar = counts >= RARE_SHARE * (counts**2).sum() / counts.sum()
            if (self._possible(pair) & ~familiar).any():
                found[pair] = familiar
        return dict(sorted(found.items(), key=lambda item: item[1].mean())[:_MOST_GATES])

    def _parts(self) -> Integers:
        """A part for each training row, with groups whole and values shared evenly."""
        codes = self._rows.codes[self._trained]
        codes = np.column_stack(
            [codes, np.unique(codes[:, self._concepts], axis=0, return_inverse=True)[1]]
        )
        units = np.unique(self._rows.units[self._trained], return_inverse=True)[1]
        parts = 2 * halves(units, codes, self._rng)
        for own in (parts == 0, parts == 2):
            if own.any():
                parts[own] += halves(
                    np.unique(units[own], return_inverse=True)[1], codes[own], self._rng
                )
        return np.asarray(parts)

    def _rehearse(self, pair: tuple[int, int] | None) -> list[_Rehearsal]:
        if self._validation is not None:
            unseen = (
                pair is None
                or not self._familiar[pair].ravel()[self._cells(self._validation, pair)].all()
            )
            if unseen:
                return [_Rehearsal(self.heads, self._validation)]
        parts, rehearsals = self._parts(), []
        for turn, hidden in enumerate(
            [None] * _PARTS if pair is None else self._cells_to_hide(pair)
        ):
            scored = parts == turn % _PARTS
            shown = ~scored
            if pair is not None and hidden is not None:
                shown &= ~hidden.ravel()[self._cells(self._trained, pair)]
            if scored.any() and shown.sum() > 1:
                heads = _Heads.fit(self._rows, self._trained[shown], self._concepts)
                easing = (
                    None
                    if pair is None or hidden is None
                    else _easing(hidden, self._familiar[pair])
                )
                rehearsals.append(_Rehearsal(heads, self._trained[scored], hidden, easing))
            if sum(len(each.scored) for each in rehearsals) >= _ENOUGH_ROWS:
                break
        return rehearsals

    def _cells_to_hide(self, pair: tuple[int, int]) -> list[Mask | None]:
        """Each of few cells in turn, or a share of many; but never one that links two values."""
        familiar = self._familiar[pair]
        cells = np.argwhere(familiar)
        table = PairTable(
            (0, 1), (familiar.shape[0], familiar.shape[1]), cells, np.arange(len(cells))
        )
        fold_of = self._rng.permutation(len(cells)) % _FEW_CELLS
        tables: list[Mask | None] = []
        for fold in range(_FEW_CELLS if len(cells) <= _FEW_CELLS else _PARTS):
            hidden = np.zeros_like(familiar)
            hidden[familiar] = table.hold_out(fold_of == fold, np.ones(len(cells), dtype=bool))
            tables += [hidden] if hidden.any() else []
        return tables + [None] * (_PARTS - len(tables))

    def _best_mixes(self) -> list[float]:
        """For concepts without a gate: by accuracy, with each value weighted equally."""
        scores = np.zeros((len(MIXES), len(self._concepts)))
        rehearsals = self._rehearse(None)
        for rehearsal in rehearsals:
            truth = self._rows.codes[rehearsal.scored][:, self._concepts]
            for index, mix in enumerate(MIXES):
                probe = rehearsal.heads.mixed([mix] * len(self._concepts))
                right = probe.predict(raw_points(self._rows, rehearsal.scored)) == truth
                scores[index] += [np.average(*each) for each in _balanced(right, truth)]
        scores[MIXES.index(0.5)] += _NOTABLE_GAIN_WITHOUT_GATE * max(len(rehearsals), 1)
        return [MIXES[index] for index in scores.argmax(axis=0)]

    def _pair_logits(self, probe: Probe, points: Floats, pair: tuple[int, int]) -> list[Floats]:
        heads = (concept_slices(probe.sizes)[place] for place in pair)
        return [points @ probe.weights[own].T + probe.bias[own] for own in heads]

    def _leads(
        self,
        probe: Probe,
        trained: Integers,
        pair: tuple[int, int],
        seen: Mask,
        unseen: Mask,
        even: bool,
    ) -> Floats:
        """For each seen cell, how far the mean of its training images is ahead of all unseen
        cells."""
        cells = self._cells(trained, pair)
        present, index = np.unique(cells, return_inverse=True)
        first, second = self._pair_logits(
            probe, means_by(raw_points(self._rows, trained), index), pair
        )
        own, (ones, others) = np.arange(len(present)), np.divmod(present, seen.shape[1])
        found = first[own, ones] + second[own, others] - best_cells(first, second, unseen)[1]
        usable = seen.ravel()[present] & (found > 0) & (found < -NEVER / 2)
        typical = float(np.median(found[usable])) if usable.any() else 1.0
        leads = np.full(seen.size, typical)
        if not even:
            leads[present] = np.where(found < -NEVER / 2, np.maximum(found, typical / 4), typical)
        return np.where(seen, leads.reshape(seen.shape), 0)

    def _best_threshold(
        self, pair: tuple[int, int], mixes: tuple[float, float], candidates: Mask | None, even: bool
    ) -> tuple[float, float]:
        """The threshold with the best harmonic mean of seen and unseen accuracy, and that mean."""
        found = [*self._outcomes(pair, mixes, candidates, even)]
        if not found:
            return 0.0, 0.0
        leads, cells, of_seen, right = (np.concatenate(each) for each in zip(*found, strict=True))
        passes = expit((leads[:, None] - _THRESHOLDS) / _SMOOTHING)
        seen = (passes * right[:, None])[of_seen].mean(axis=0) if of_seen.any() else 1 - _THRESHOLDS
        # The imagined images are the best of their side as often as the seen ones.
        skill = right[of_seen].mean() if of_seen.any() else 1.0
        unseen = skill * expit((_THRESHOLDS - _PRIOR_LEADS[:, None]) / _SMOOTHING).mean(axis=0)
        if count := len(np.unique(cells[~of_seen])):
            rehearsed = ((1 - passes) * right[:, None])[~of_seen].mean(axis=0)
            unseen = (count * rehearsed + _PRIOR_CELLS * unseen) / (count + _PRIOR_CELLS)
        means = 2 * seen * unseen / np.maximum(seen + unseen, 1e-12)
        return (
            (float(_THRESHOLDS[means.argmax()]), float(means.max())) if means.any() else (0.0, 0.0)
        )

    def _outcomes(
        self, pair: tuple[int, int], mixes: tuple[float, float], candidates: Mask | None, even: bool
    ) -> Iterator[tuple[Floats, Integers, Mask, Mask]]:
        """For the scored rows: the lead, the cell, whether it was seen, and whether it wins its
        side."""
        shares = [
            dict(zip(pair, mixes, strict=True)).get(place, 0.0)
            for place in range(len(self._concepts))
        ]
        familiar = self._familiar[pair]
        for rehearsal in self._rehearsals[pair]:
            probe, cells = rehearsal.heads.mixed(shares), self._cells(rehearsal.scored, pair)
            seen = familiar if rehearsal.hidden is None else familiar & ~rehearsal.hidden
            unseen = ~seen & (
                self._possible(pair, candidates) | (self._counts(rehearsal.scored, pair) > 0)
            )
            logits = self._pair_logits(probe, raw_points(self._rows, rehearsal.scored), pair)
            contest = Contest.of_heads(logits[0], logits[1], seen, unseen)
            usual = self._leads(probe, rehearsal.heads.trained, pair, seen, unseen, even)
            leads = np.clip(contest.margin / usual.ravel()[contest.seen_cell], -100, 100)
            if rehearsal.easing is not None:
                index = np.unique(cells, return_inverse=True)[1]
                means = np.bincount(index, leads) / np.bincount(index)
                leads -= (means[index] + 1) * rehearsal.easing[cells]
            of_seen = seen.ravel()[cells]
            yield (
                leads,
                cells,
                of_seen,
                np.where(of_seen, contest.seen_cell, contest.unseen_cell) == cells,
            )


def _balanced(right: Mask, truth: Integers) -> Iterator[tuple[Mask, None, Floats]]:
    for hits, column in zip(right.T, truth.T, strict=True):
        yield hits, None, 1 / np.bincount(column)[column]


def _easing(hidden: Mask, familiar: Mask) -> Floats:
    """For each cell, the share by which its mean lead is moved towards the ideal −1.

    A hidden cell is harder than a truly unseen one, as one cell fewer predicts it. The ratio of the
    two standard errors says by how much.
    """
    final = _prediction_variances(familiar)[~familiar].mean()
    ratios = np.sqrt(final / _prediction_variances(familiar & ~hidden))
    return np.where(hidden, 1 - np.minimum(ratios, 1), 0).ravel()


def _prediction_variances(seen: Mask) -> Floats:
    """Of each cell's error under an additive fit to the seen cells, in units of one interaction."""
    inverse = gram_inverse(design_gram(np.argwhere(seen), seen.shape))[0]
    rows, own = len(seen), np.diag(inverse)
    return np.asarray(1 + own[:rows, None] + own[rows:] + 2 * inverse[:rows, rows:])
