"""The feed alone, with an encoder that does nothing: images per second on one core.

To time another release, put its `workflow` folder on PYTHONPATH. The data sets are a ViT-B/32's.
"""

import io
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from PIL import Image

from composcope.concepts.space import encode_labels
from composcope.datasets.sprites import draw
from composcope.encoders.contract import FINAL, Options
from composcope.encoders.running import encode_rows, locate_weights, open_encoder
from composcope.files.archive import open_archive, write_archive
from composcope.files.labelled import Labels

# Assumed, not measured: what an H100 could take for ViT-B/32 in half precision.
H100_IMAGES_PER_SECOND = 20_000
BATCH_SIZE = 128


def photograph(rng, kind):
    """Smooth colours with fine noise, which compress about as photographs do."""
    coarse = Image.fromarray(rng.integers(256, size=(24, 24, 3), dtype=np.uint8)).resize((512, 512))
    pixels = (np.asarray(coarse) + rng.normal(0, 4, (512, 512, 3))).clip(0, 255).astype(np.uint8)
    Image.fromarray(pixels).save(file := io.BytesIO(), kind, quality=90)
    return file.getvalue()


def best_rate(count, work):
    seconds = []
    for _ in range(5):
        start = time.process_time()
        work()
        seconds.append(time.process_time() - start)
    return count / min(seconds)


def measure(name, images, folder, weights):
    rows = np.arange(len(images))
    labels = Labels(*encode_labels(pd.DataFrame({"a": rows % 2, "b": rows % 3})), [*map(str, rows)])
    write_archive(folder / "data.h5", labels, rows, images, {})
    for resize, count in (("device", len(images)), ("reference", 128)):
        with (
            open_encoder("open_clip", weights, Options(resize=resize)) as encoder,
            open_archive(folder / "data.h5") as archive,
        ):
            encoder.encode = lambda batches: {FINAL: np.array([len(batch) for batch in batches])}
            rate = best_rate(
                count, lambda n=count: encode_rows(encoder, archive.images, range(n), BATCH_SIZE)
            )
        print(
            f"{name}, resize: {resize}: {rate:,.0f} images/s, {H100_IMAGES_PER_SECOND / rate:.1f} "
            "cores for an H100"
        )
    if isinstance(images[0], bytes):
        rate = best_rate(
            len(images), lambda: [Image.open(io.BytesIO(each)).load() for each in images]
        )
        print(f"{name}, Pillow's decoding alone: {rate:,.0f} images/s")


if __name__ == "__main__":
    torch.set_num_threads(1)
    rng = np.random.default_rng(0)
    weights = locate_weights({"backend": "open_clip", "name": "ViT-B-32", "pretrained": "random"})
    sprites = [draw("red", "heart", 0.5, angle, 0.5, 0.5, 64) for angle in range(128)]
    with tempfile.TemporaryDirectory() as scratch:
        measure("64 pixels", sprites * 32, Path(scratch), weights)
        for kind in ("JPEG", "PNG"):
            measure(
                f"512 pixels, {kind}",
                [photograph(rng, kind) for _ in range(128)],
                Path(scratch),
                weights,
            )
