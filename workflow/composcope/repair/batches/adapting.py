"""Three ways to score the classes in one new batch, by what they learn from its unlabelled rows.

- `rows` learns nothing. It counts the shift and the interaction as noise, and is linear.
- `shift` estimates the shift and the classes' shares, by expectation-maximisation. Unlike centring,
  it allows for a batch whose classes have other shares than in training.
- `classes` goes on to estimate each class's interaction too.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import entr, softmax

from composcope.core.arrays import Floats
from composcope.core.wild import WILD
from composcope.repair.batches.model import BatchModel

METHODS = ("rows", "shift", "classes")
# Fewer rows say too little about their batch, and are read by `rows`.
FEWEST_ROWS = 10
_SHIFT_ROUNDS = 12
_CLASS_ROUNDS = 6
_GUESSED_CLASSES = 3
# A row that has all of its class to itself would otherwise be infinitely far from the rest.
_MOST_OWN_SHARE = 0.9
# Taking out a smaller share of a mean changes no score that matters, and is most of the work.
_LEAST_OWN_SHARE = 1e-3


def linear_heads(model: BatchModel) -> tuple[Floats, Floats]:
    """Return the (K, d) weights and the biases of `rows`, for centred points."""
    weights = model.means / (1 + model.variances)
    return weights @ model.basis.T, -np.vecdot(weights, model.means) / 2


class _Shifted(NamedTuple):
    """A fit of the shift: the rows' log-likelihoods without it, and the classes' log shares."""

    likelihoods: Floats
    log_shares: Floats
    evidence: float
    classes_found: int


class NewBatch:
    """One batch's centred `points`, in the model's span; and any parts of them `outside` it."""

    def __init__(self, model: BatchModel, points: Floats, outside: Floats | None = None) -> None:
        self._model = model
        self._points = points
        # The outside counts as further columns, which stand for its dimensions between them.
        outside = np.zeros((len(points), 1)) if outside is None else outside
        width = outside.shape[1]
        self._rows = _pulled_in(np.hstack([points @ model.basis, outside / model.outside_noise]))
        self._means = np.pad(model.means, [(0, 0), (0, width)])
        self._variances = np.append(model.variances, np.full(width, model.outside_variance))
        self._dimensions_each = np.append(
            np.ones(len(model.variances)), np.full(width, model.outside_dimensions / width)
        )

    def scores(self, method: str) -> Floats:
        """Return each row's log-probability of each of the model's classes, but for a constant."""
        if method == "rows" or len(self._rows) < FEWEST_ROWS:
            weights, bias = linear_heads(self._model)
            return self._points @ weights.T + bias
        likelihoods, log_shares, *_ = self._after_the_shift
        if method == "classes":
            likelihoods = self._with_own_means(likelihoods, log_shares)
        return likelihoods + log_shares

    @cached_property
    def _after_the_shift(self) -> _Shifted:
        """The fit of the shift that starts from none, unless another start finds more classes.

        A large shift can put a frequent class where another belongs, and the rare ones are then
        lost. So the batch's median is also tried as each of the classes that lie nearest to it.
        """
        plain = self._fit_shift(np.zeros(len(self._variances)))
        guesses = np.median(self._rows, axis=0) - self._means
        nearest = np.argsort((guesses**2 / self._variances).sum(axis=1))[:_GUESSED_CLASSES]
        others = [self._fit_shift(guess) for guess in guesses[nearest]]
        # In real data, the evidence alone also favours fits that only swap two classes.
        fuller = [fit for fit in others if fit.classes_found > plain.classes_found]
        return max([plain, *fuller], key=lambda fit: fit.evidence)

    def _fit_shift(self, shift: Floats) -> _Shifted:
        """Estimate the shift and the classes' shares by expectation-maximisation, from a guess."""
        of_shift = self._model.shift_share * self._variances
        of_interaction = self._variances - of_shift
        weights = self._means / (1 + of_interaction)
        unshifted = self._rows @ weights.T - np.vecdot(weights, self._means) / 2

        log_shares = np.zeros(len(self._means))
        for _ in range(_SHIFT_ROUNDS):
            likelihoods = unshifted - weights @ shift
            memberships = softmax(likelihoods + log_shares, axis=1)
            counts = memberships.sum(axis=0)[:, None]
            log_shares = np.log(counts[:, 0] + 1)
            # Each class measures the shift with an error: its interaction, and its mean's noise.
            per_row = 1 / (1 + counts * of_interaction)
            sums = memberships.T @ self._rows
            offsets = sums - counts * self._means
            precision = (counts * per_row).sum(axis=0) + 1 / of_shift
            shift = (per_row * offsets).sum(axis=0) / precision

        # The variational bound on the log-likelihood, with shift and interactions integrated out.
        of_means = np.vdot(sums - counts * self._means / 2, self._means)
        of_moves = np.vdot(per_row * of_interaction, offsets**2) + precision @ shift**2
        freedom = (np.log(precision) - np.log(per_row).sum(axis=0)) @ self._dimensions_each
        of_memberships = counts[:, 0] @ log_shares + entr(memberships).sum()
        evidence = float(of_means + (of_moves - freedom) / 2 + of_memberships)
        return _Shifted(likelihoods, log_shares, evidence, int(np.count_nonzero(counts > 1)))

    def _with_own_means(self, start: Floats, log_shares: Floats) -> Floats:
        """Let each class's mean move too. Every round is averaged with the `start`, for safety."""
        count = len(self._means)
        shared = self._model.shift_share
        # The classes' moves are correlated, as they have the shift in common.
        root = np.linalg.cholesky(shared + (1 - shared + 1e-6) * np.eye(count))
        likelihoods = start
        for _ in range(_CLASS_ROUNDS):
            memberships = softmax(likelihoods + log_shares, axis=1)
            counts = memberships.sum(axis=0)[:, None]
            # In these modes of the classes, the posterior of the moves is diagonal.
            evidence, axes = np.linalg.eigh(root.T @ (counts * root))
            modes = root @ axes
            of_modes = self._variances / (1 + evidence[:, None] * self._variances)
            offsets = memberships.T @ self._rows - counts * self._means
            means = self._means + modes @ (of_modes * (modes.T @ offsets))
            uncertainties = modes**2 @ of_modes
            likelihoods = (self._left_out(memberships, means, uncertainties) + start) / 2
        return likelihoods

    def _left_out(self, memberships: Floats, means: Floats, uncertainties: Floats) -> Floats:
        """Return log-likelihoods under these uncertain means, each without the row's own pull."""
        variances = 1 + uncertainties
        squares = self._rows**2 @ (1 / variances).T - 2 * self._rows @ (means / variances).T
        squares += (means**2 / variances).sum(axis=1) + np.log(variances) @ self._dimensions_each

        for index, (mean, uncertainty) in enumerate(zip(means, uncertainties, strict=True)):
            own_share = memberships[:, index] * uncertainty.max()
            rows = np.flatnonzero(own_share > _LEAST_OWN_SHARE)
            rest = 1 - np.minimum(memberships[rows, index, None] * uncertainty, _MOST_OWN_SHARE)
            variance = 1 + uncertainty / rest
            distances = (((self._rows[rows] - mean) / rest) ** 2 / variance).sum(axis=1)
            squares[rows, index] = distances + np.log(variance) @ self._dimensions_each
        return np.asarray(-squares / 2)


def _pulled_in(rows: Floats) -> Floats:
    """Winsorise a batch, since one wild row would otherwise move the answers of all the others."""
    centre = np.median(rows, axis=0)
    distances = np.linalg.norm(rows - centre, axis=1)
    # Most of a batch may be tight controls, so the typical distance is taken from its outer rows.
    limit = WILD * np.quantile(distances, 0.9, method="lower")
    wild = distances > limit
    if limit > 0:
        rows[wild] = centre + (rows[wild] - centre) * (limit / WILD / distances[wild, None])
    return rows
