"""Fitted changes of coordinates. Each maps points one way, and linear weights the other."""

from dataclasses import dataclass

import numpy as np

from composcope.core.arrays import Floats, Mask


@dataclass(frozen=True)
class ColumnScales:
    """Multiplies each column by its gain, and leaves out those whose gain is 0.

    Those are the constant columns, so their `medians` are all that the inverse needs of them.
    """

    gains: Floats
    medians: Floats

    @property
    def kept(self) -> Mask:
        return self.gains > 0

    @property
    def changes_nothing(self) -> bool:
        return bool((self.gains == 1).all())

    @property
    def standardises(self) -> bool:
        """Whether it does more than leave out constant columns."""
        return bool((self.gains[self.kept] != 1).any())

    def transform(self, points: Floats) -> Floats:
        if self.changes_nothing:
            return points
        return points[..., self.kept] * self.gains[self.kept]

    def inverse_transform(self, points: Floats) -> Floats:
        return np.where(self.kept, self.inverse_steps(points), self.medians)

    def inverse_steps(self, steps: Floats) -> Floats:
        """Return differences between transformed points, such as factors, in the user's units."""
        return self._with_all_columns(steps / self.gains[self.kept])

    def weights_for_input(self, weights: Floats) -> Floats:
        """Turn weights that read transformed points into weights that read the user's."""
        return self._with_all_columns(weights * self.gains[self.kept])

    def _with_all_columns(self, vectors: Floats) -> Floats:
        result = np.zeros((*vectors.shape[:-1], len(self.gains)))
        result[..., self.kept] = vectors
        return result


@dataclass(frozen=True)
class Span:
    """Projects centred points on the orthonormal columns of a `basis`. None keeps all of them."""

    basis: Floats | None

    def transform(self, centred: Floats) -> Floats:
        return centred if self.basis is None else centred @ self.basis

    def inverse_transform(self, vectors: Floats) -> Floats:
        """Return directions in the span, or weights that read it, in the whole space."""
        return vectors if self.basis is None else vectors @ self.basis.T
