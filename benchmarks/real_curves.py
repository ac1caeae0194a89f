"""Discovery on real curves, beside HDBSCAN and spectral clustering, by adjusted Rand index.

An object is a picture that is turned, or moved along a circle, in 72 steps. Each mixture has 3 to
10 objects. The peers get the same principal components, and spectral clustering is told the number.
"""

import argparse
import warnings
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image, ImageOps
from sklearn.cluster import HDBSCAN, SpectralClustering
from sklearn.datasets import load_digits, load_sample_images
from sklearn.decomposition import PCA
from sklearn.metrics import adjusted_rand_score

STEPS, OBJECTS, SIDE, COMPONENTS = 72, 12, 112, 30


def pictures(cards):
    rng = np.random.default_rng(0)
    photos = [Image.fromarray(each) for each in load_sample_images().images]
    corners = product(photos, range(0, 480, 200), (0, 200))
    digits = load_digits().images[:OBJECTS] * 15
    found = {
        "photographs": [photo.crop((x, y, x + 220, y + 220)) for photo, x, y in corners],
        "digits": [Image.fromarray(each.astype(np.uint8)).convert("RGB") for each in digits],
    }
    if cards:
        kinds = rng.choice(sorted(cards.glob("*-*-*")), OBJECTS, replace=False)
        found["cards"] = [Image.open(min(kind.glob("*.jpg"))).convert("RGB") for kind in kinds]
    return found


def moved(picture, motion):
    square = ImageOps.pad(picture, (SIDE, SIDE), Image.Resampling.BICUBIC)
    for angle in np.linspace(0, 2 * np.pi, STEPS, endpoint=False):
        shift = SIDE / 8 * np.cos(angle), SIDE / 8 * np.sin(angle)
        turn, shift = (np.degrees(angle), None) if motion == "turned" else (0, shift)
        yield square.rotate(turn, Image.Resampling.BICUBIC, translate=shift)


def embedded(cards):
    """For each set of objects and each encoder, (objects, steps, d) vectors."""
    import torch
    from transformers import AutoImageProcessor, AutoModel

    name, curves = "facebook/dinov2-small", {}
    processor = AutoImageProcessor.from_pretrained(name, do_resize=False, do_center_crop=False)
    model = AutoModel.from_pretrained(name).eval().requires_grad_(False)
    for (kind, objects), motion in product(pictures(cards).items(), ("turned", "shifted")):
        views = [[*moved(picture, motion)] for picture in objects]
        small = [[view.reduce(SIDE // 16) for view in each] for each in views]
        curves[f"{kind}, {motion}, pixels"] = np.reshape(small, (OBJECTS, STEPS, -1)) / 255
        outputs = (model(**processor(each, return_tensors="pt")).pooler_output for each in views)
        curves[f"{kind}, {motion}, dinov2-s"] = torch.stack([*outputs]).numpy()
    return curves


def mixture(curves, gaps, rng):
    chosen = curves[rng.choice(len(curves), rng.integers(3, 11), replace=False)]
    kept = np.ones(chosen.shape[:2], bool)
    if gaps:
        starts = rng.integers(STEPS, size=(len(chosen), 1))
        kept = (np.arange(STEPS) + starts) % (STEPS // 2) >= STEPS // 6
    return chosen[kept], np.nonzero(kept)[0]


def scores(points, truth):
    from composcope.signatures.estimators import SignatureClustering

    reduced = PCA(COMPONENTS, random_state=0).fit_transform(points)
    spectral = SpectralClustering(truth.max() + 1, affinity="nearest_neighbors", random_state=0)
    labels = {
        "composcope": SignatureClustering().fit_predict(points),
        "HDBSCAN": HDBSCAN(copy=True).fit_predict(reduced),
        "spectral": spectral.fit_predict(reduced),
    }
    return {name: adjusted_rand_score(truth, each) for name, each in labels.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cards", type=Path, help="the SET cards' folder of labelled images")
    parser.add_argument("--cache", type=Path, default=Path("curves.npz"))
    parser.add_argument("--seed", type=int, default=100)
    parser.add_argument("--mixtures", type=int, default=5)
    arguments = parser.parse_args()
    if not arguments.cache.exists():
        np.savez(arguments.cache, **embedded(arguments.cards))
    warnings.simplefilter("ignore")
    rng, rows = np.random.default_rng(arguments.seed), []
    for (name, curves), gaps in product(np.load(arguments.cache).items(), (False, True)):
        for _ in range(arguments.mixtures):
            rows.append({"curves": name, "gaps": gaps, **scores(*mixture(curves, gaps, rng))})
    table = pd.DataFrame(rows).groupby(["curves", "gaps"]).mean().unstack().swaplevel(axis=1)
    table.loc["mean"] = table.mean()
    print(table.sort_index(axis=1, level=0, sort_remaining=False).round(2).to_string())


if __name__ == "__main__":
    main()
