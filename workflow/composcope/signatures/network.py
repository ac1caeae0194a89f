"""Section 6: M, M² and T from random square-activation layers. Nothing is trained."""

import numpy as np

from composcope.core.arrays import Floats

# Each squaring doubles the round-off in the eigenvalues that should stay at 1.
MOST_SQUARINGS = 45


def first_layer(features: Floats, weights: Floats) -> Floats:
    """Return g = rᵀMr for each (width, m) Gaussian row r: square activations, mean over tokens."""
    return np.asarray(((features @ weights.T) ** 2).mean(axis=0))


def read_out(weights: Floats, activations: Floats) -> Floats:
    """Return E[rrᵀa], the fixed linear read-out of a layer."""
    return weights.T @ (weights * activations[:, None]) / len(weights)


def recover_moments(features: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Return M and M² of (N, m) features, by the corrected Theorem 6.1.

    The error falls as 1/√width.
    """
    first = first_layer(features, weights)
    second = first**2
    identity = np.eye(weights.shape[1])
    moments = (read_out(weights, first) - first.mean() * identity) / 2
    squared = (
        read_out(weights, second) - 4 * first.mean() * moments - second.mean() * identity
    ) / 8
    return moments, squared


def null_projector(moments: Floats, squarings: int) -> Floats:
    """Return T as (I − M/tr M) squared repeatedly. Without the trace, the powers can diverge."""
    if squarings > MOST_SQUARINGS:
        raise ValueError(f"Round-off ruins more than {MOST_SQUARINGS} squarings.")
    power = np.eye(len(moments)) - moments / np.trace(moments)
    for _ in range(squarings):
        power = power @ power
    return np.asarray(power)
