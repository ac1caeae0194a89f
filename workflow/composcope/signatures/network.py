"""Section 6: M, M² and T from random square-activation layers. Nothing is trained."""

import numpy as np

from composcope.core.arrays import Floats

# Each squaring doubles the round-off in the eigenvalues that should stay at 1.
MOST_SQUARINGS = 45


def first_layer(features: Floats, weights: Floats) -> Floats:
    """g = rᵀMr for each of the (width, m) Gaussian rows r: square activations, mean over tokens."""
    return np.asarray(((features @ weights.T) ** 2).mean(axis=0))


def read_out(weights: Floats, activations: Floats) -> Floats:
    """E[rrᵀa], the fixed linear read-out of a layer."""
    return weights.T @ (weights * activations[:, None]) / len(weights)


def recover_moments(features: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """M and M² of (N, m) features, by the corrected Theorem 6.1. The error falls as 1/√width."""
    first = first_layer(features, weights)
    second, identity = first**2, np.eye(weights.shape[1])
    moments = (read_out(weights, first) - first.mean() * identity) / 2
    squared = (
        read_out(weights, second) - 4 * first.mean() * moments - second.mean() * identity
    ) / 8
    return moments, squared


def null_projector(moments: Floats, squarings: int) -> Floats:
    """T as (I − M/tr M) squared again and again. Without the trace, the powers can diverge."""
    if squarings > MOST_SQUARINGS:
        raise ValueError(f"Round-off ruins more than {MOST_SQUARINGS} squarings.")
    power = np.eye(len(moments)) - moments / np.trace(moments)
    for _ in range(squarings):
        power = power @ power
    return np.asarray(power)
