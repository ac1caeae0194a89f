"""The first paper's own training recipe, for comparing with its figures."""

from collections.abc import Sequence

import numpy as np

from composcope.core.arrays import Floats, Integers
from composcope.core.design import concept_slices, one_hot
from composcope.core.probe import Probe

# The first paper's recipe, with the usual constants of Adam.
LEARNING_RATE = 1e-2
BATCH_SIZE = 256
EPOCHS = 500
_BETA1 = 0.9
_BETA2 = 0.999
_EPSILON = 1e-8


def fit_adam(
    features: Floats,
    codes: Integers,
    sizes: Sequence[int],
    rng: np.random.Generator,
    epochs: int = EPOCHS,
) -> Probe:
    """Run Adam with cosine decay on raw (N, d) features, with no penalty; keep the last epoch.

    The heads keep their random starting mean, as the paper's do.
    """
    count, dimension = features.shape
    inputs = np.ones((count, dimension + 1), dtype=np.float32)
    inputs[:, :-1] = features
    targets = one_hot(codes, sizes).astype(np.float32).toarray()
    bound = dimension**-0.5
    parameters = rng.uniform(-bound, bound, (sum(sizes), dimension + 1)).astype(np.float32)
    first_moment = np.zeros_like(parameters)
    second_moment = np.zeros_like(parameters)
    heads = concept_slices(sizes)
    step = 0
    for epoch in range(epochs):
        rate = LEARNING_RATE * (1 + float(np.cos(np.pi * epoch / epochs))) / 2
        order = rng.permutation(count)
        for start in range(0, count, BATCH_SIZE):
            rows = order[start : start + BATCH_SIZE]
            batch = inputs[rows]
            probabilities = _probabilities(parameters @ batch.T, heads)
            gradient = (probabilities - targets[rows].T) @ batch / len(rows)
            step += 1
            first_moment += (1 - _BETA1) * (gradient - first_moment)
            second_moment += (1 - _BETA2) * (gradient**2 - second_moment)
            scale = np.sqrt(second_moment / (1 - _BETA2**step)) + _EPSILON
            parameters -= rate / (1 - _BETA1**step) * first_moment / scale
    if not np.isfinite(parameters).all():
        raise ValueError("The adam probe overflowed on these embeddings. Use logistic or additive.")
    fitted = parameters.astype(np.float64)
    return Probe(fitted[:, :-1], fitted[:, -1], tuple(sizes))


def _probabilities(logits: Floats, heads: Sequence[slice]) -> Floats:
    """Turn (Σnᵢ, N) logits into each head's softmax, in place."""
    for head in heads:
        # The floor keeps denormal numbers, which are very slow, out of the products.
        powers = np.exp(np.maximum(logits[head] - logits[head].max(axis=0), -40))
        logits[head] = powers / powers.sum(axis=0)
    return logits
