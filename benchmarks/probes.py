"""Our logistic probe and a whole audit, against the paper's recipe in torch and scikit-learn."""

import argparse
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.special import log_softmax
from sklearn.linear_model import LogisticRegression

from composcope import audit
from composcope.core import adam, logistic
from composcope.core.probe import Probe
from composcope.core.sample import Sample
from composcope.core.space import encode_labels
from composcope.core.training import train
from synthetic import survey_sized

# scikit-learn's solvers are stopped once they have taken this many times as long as ours.
PATIENCE = 8


def timed(work: Callable[[], Any]) -> tuple[Any, float]:
    start = time.perf_counter()
    return work(), time.perf_counter() - start


def torch_adam(
    points: np.ndarray, codes: np.ndarray, sizes: tuple[int, ...], epochs: int = adam.EPOCHS
) -> Probe:
    torch.manual_seed(0)
    inputs, targets = torch.from_numpy(points), torch.from_numpy(codes).long()
    heads = torch.nn.ModuleList(torch.nn.Linear(points.shape[1], size) for size in sizes)
    optimiser = torch.optim.Adam(heads.parameters(), lr=adam.LEARNING_RATE)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, adam.EPOCHS)
    for _ in range(epochs):
        for rows in torch.randperm(len(inputs)).split(adam.BATCH_SIZE):
            batch, wanted = inputs[rows], targets[rows]
            optimiser.zero_grad()
            losses = (
                torch.nn.functional.cross_entropy(head(batch), wanted[:, i])
                for i, head in enumerate(heads)
            )
            sum(losses).backward()
            optimiser.step()
        schedule.step()
    weights, bias = (
        torch.cat([getattr(head, part) for head in heads]).detach().double().numpy()
        for part in ("weight", "bias")
    )
    return Probe(weights, bias, sizes)


def objective(
    points: np.ndarray, column: np.ndarray, weights: np.ndarray, bias: np.ndarray
) -> float:
    losses = -log_softmax(points @ weights.T + bias, axis=1)[np.arange(len(points)), column]
    return losses.mean() + logistic.PENALTY * points.var(axis=0).mean() * (weights**2).sum() / 2


def scikit_learn(
    points: np.ndarray, codes: np.ndarray, ours: Probe, solver: str, limit: float
) -> str:
    """Its time at the loosest tolerance that comes within 0.1% of our objective, head by head.

    It is given centred float32 features, which help it, and the search for the tolerance is free.
    """
    mean = points.mean(axis=0)
    centred, total, ours = points - mean, 0.0, ours.shifted(-mean)
    strength = logistic.PENALTY * float(centred.var(axis=0).mean()) * len(points)
    for head, (column, weights, bias) in enumerate(
        zip(codes.T, ours.heads, np.split(ours.bias, np.cumsum(ours.sizes)), strict=False)
    ):
        goal = 1.001 * objective(centred, column, weights, bias)
        for tolerance in (1e-4, 1e-5, 1e-6, 1e-7, 1e-8):
            model = LogisticRegression(
                C=(2 if len(bias) == 2 else 1) / strength,
                solver=solver,
                tol=tolerance,
                max_iter=5000,
            )
            with warnings.catch_warnings(action="ignore"):
                _, seconds = timed(lambda model=model, column=column: model.fit(centred, column))
            halves = np.array([-0.5, 0.5]) if len(bias) == 2 else np.ones(1)
            if (
                objective(centred, column, halves[:, None] * model.coef_, halves * model.intercept_)
                <= goal
                or total + seconds > limit
            ):
                break
        total += seconds
        if total > limit:
            return f"over {total:.1f} s (stopped at head {head + 1})"
    return f"{total:.1f} s"


def compare(name: str, points: np.ndarray, codes: np.ndarray, quick: bool) -> None:
    labels = pd.DataFrame(codes)
    space, codes = encode_labels(labels)
    rng = np.random.default_rng(0)
    chosen = rng.random(len(points)) >= 0.1

    def fit() -> Probe:
        return train(Sample(points, space, codes), "logistic", chosen)

    def accuracy(probe: Probe) -> str:
        return f"held-out accuracy {(probe.predict(points[~chosen]) == codes[~chosen]).mean():.4f}"

    print(f"{name}, {points.shape[0]:,} × {points.shape[1]}, {torch.get_num_threads()} threads")
    ours, seconds = timed(fit)
    print(f"  logistic: {seconds:.2f} s, {accuracy(ours)}")
    metrics = timed(lambda: audit(points, labels, supports=[]))[1]
    print(f"  audit of all metrics, without supports: {metrics:.1f} s")
    whole = timed(lambda: audit(points, labels))[1]
    print(f"  default audit: {whole:.1f} s", flush=True)
    if quick:
        return
    for solver in ("newton-cg", "lbfgs"):
        print(
            f"  scikit-learn {solver}: "
            f"{scikit_learn(points[chosen], codes[chosen], ours, solver, PATIENCE * seconds)}"
        )
    theirs, baseline = timed(lambda: torch_adam(points[chosen], codes[chosen], space.sizes))
    print(f"  adam in torch: {baseline:.1f} s, {accuracy(theirs)}")
    print(
        f"  logistic is {baseline / seconds:.0f}× as fast; the audit is {baseline / metrics:.1f}× "
        f"without supports, and {baseline / whole:.1f}× with them",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "like",
        nargs="*",
        type=Path,
        help="npz files with embeddings and labels; the first gives the spectrum",
    )
    parser.add_argument("--quick", action="store_true", help="leave out the baselines")
    arguments = parser.parse_args()
    compare("synthetic", *survey_sized(next(iter(arguments.like), None)), arguments.quick)
    for path in arguments.like:
        with np.load(path) as stored:
            compare(path.stem, stored["embeddings"], stored["labels"], arguments.quick)


if __name__ == "__main__":
    main()
