"""scikit-learn estimators built on signatures.

Real classes are seldom exact varieties, so the classifier and the outlier detector use a soft
signature: φᵀ(M + εI)⁻¹φ. Times ε, it tends to the score φᵀTφ as ε falls, and it stays
informative where M has no null space.
"""

import warnings
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, ClusterMixin, OutlierMixin
from sklearn.decomposition import PCA
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from composcope.core.arrays import Floats, Integers
from composcope.signatures.dictionary import Dictionary, discover, points_needed
from composcope.signatures.moments import Frame, Moments, blocks, monomials, random_projection
from composcope.signatures.thin import MOST_RANK


class _SoftSignatures(BaseEstimator):  # type: ignore[misc]
    degree: int
    epsilon: float
    project_to: int | None
    seed: int

    def _fit_groups(self, points: Floats, groups: Integers) -> None:
        if not self.epsilon > 0:
            raise ValueError(f"epsilon must be positive, not {self.epsilon}.")
        self._projection = None
        if self.project_to is not None:
            self._projection = random_projection(points.shape[1], self.project_to, self.seed)
            points = points @ self._projection
        self._frame = Frame.of(points)
        self._whiteners = []
        for group in range(groups.max() + 1):
            moments = Moments.of(points[groups == group], self.degree)
            _, singular, right = np.linalg.svd(moments.factor_in(self._frame))
            eigenvalues = np.pad(singular**2 / moments.weight, (0, len(right) - len(singular)))
            self._whiteners.append(right.T / np.sqrt(eigenvalues + self.epsilon))

    def _log_scores(self, X: ArrayLike) -> Floats:
        check_is_fitted(self)
        points = validate_data(self, X, reset=False, dtype=np.float64)
        return self._log_scores_of(points)

    def _log_scores_of(self, points: Floats) -> Floats:
        points = points if self._projection is None else points @ self._projection
        scores = np.empty((len(points), len(self._whiteners)))
        for rows in blocks(len(points), len(self._whiteners[0])):
            lifted = monomials(self._frame.apply(points[rows]), self.degree)
            scores[rows] = np.transpose(
                [((lifted @ whitener) ** 2).sum(axis=1) for whitener in self._whiteners]
            )
        return np.log(scores)


class SignatureClassifier(ClassifierMixin, _SoftSignatures):  # type: ignore[misc]
    """Assign each point to the class whose signature it fits best.

    `epsilon` is the eigenvalue of M, for points of unit spread, below which a polynomial counts
    as vanishing. The other parameters are those of `Signature.fit`.
    """

    def __init__(
        self,
        degree: int = 2,
        *,
        epsilon: float = 1e-6,
        project_to: int | None = None,
        seed: int = 0,
    ) -> None:
        self.degree = degree
        self.epsilon = epsilon
        self.project_to = project_to
        self.seed = seed

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Fit a soft signature to each class."""
        points, labels = validate_data(self, X, y, dtype=np.float64)
        check_classification_targets(labels)
        self.classes_, groups = np.unique(labels, return_inverse=True)
        self._fit_groups(points, groups)
        return self

    def decision_function(self, X: ArrayLike) -> Floats:
        """Return each class's negative log score; for two classes, the second less the first."""
        fits = -self._log_scores(X)
        return fits[:, 1] - fits[:, 0] if fits.shape[1] == 2 else fits

    def predict(self, X: ArrayLike) -> Any:
        """Return the class that each point fits best."""
        best = self._log_scores(X).argmin(axis=1)
        return self.classes_[best]


class SignatureOutlierDetector(OutlierMixin, _SoftSignatures):  # type: ignore[misc]
    """Flag, with −1, points that fit the training points' signature worse than nearly all of those.

    `contamination` is the share of training points that are flagged.
    """

    def __init__(
        self,
        degree: int = 2,
        *,
        contamination: float = 0.05,
        epsilon: float = 1e-6,
        project_to: int | None = None,
        seed: int = 0,
    ) -> None:
        self.degree = degree
        self.contamination = contamination
        self.epsilon = epsilon
        self.project_to = project_to
        self.seed = seed

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Fit one soft signature, and set the threshold from the training points' scores."""
        if not 0 < self.contamination <= 0.5:
            raise ValueError(f"contamination must lie in (0, 0.5], not {self.contamination}.")
        points = validate_data(self, X, dtype=np.float64)
        self._fit_groups(points, np.zeros(len(points), dtype=int))
        self.offset_ = float(np.quantile(-self._log_scores_of(points), self.contamination))
        return self

    def score_samples(self, X: ArrayLike) -> Floats:
        """Return each point's negative log score, which is lower for an outlier."""
        return -self._log_scores(X)[:, 0]

    def decision_function(self, X: ArrayLike) -> Floats:
        """Return `score_samples` less the threshold, which is negative for an outlier."""
        return self.score_samples(X) - self.offset_

    def predict(self, X: ArrayLike) -> Integers:
        """Return −1 for each outlier and 1 for each other point."""
        return np.where(self.decision_function(X) < 0, -1, 1)


class SignatureClustering(ClusterMixin, BaseEstimator):  # type: ignore[misc]
    """`discover` as a clusterer, with its parameters. A point on no shape is labelled −1.

    Points of more than 30 dimensions are first reduced to that many principal components.
    `dictionary_` has the signatures, in those coordinates.
    """

    def __init__(
        self, degree: int = 2, noise: float | None = None, *, min_points: int = 20, seed: int = 0
    ) -> None:
        self.degree = degree
        self.noise = noise
        self.min_points = min_points
        self.seed = seed

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Discover the shapes, and label each point with its shape."""
        points = validate_data(self, X, dtype=[np.float64, np.float32], ensure_min_samples=2)
        self._pca = None
        if points.shape[1] > MOST_RANK:
            self._pca = PCA(min(MOST_RANK, len(points)), random_state=self.seed).fit(points)
        reduced = self._reduced(points)
        if len(points) < points_needed(reduced.shape[1], self.min_points):
            warnings.warn(f"No concept was found: {len(points)} points are too few.", stacklevel=2)
            self.dictionary_ = Dictionary([], [], np.nan, [], reduced.shape[1])
        else:
            self.dictionary_ = discover(reduced, **self.get_params())
        self.labels_ = self.dictionary_.assign(reduced)
        return self

    def predict(self, X: ArrayLike) -> Integers:
        """Return the index of each point's shape, or −1 where none fits."""
        check_is_fitted(self)
        points = validate_data(self, X, reset=False, dtype=[np.float64, np.float32])
        return self.dictionary_.assign(self._reduced(points))

    def _reduced(self, points: Floats) -> Floats:
        return points if self._pca is None else np.asarray(self._pca.transform(points))
