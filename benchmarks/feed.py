"""The feed of a GPU, with a stand-in encoder that takes no time: images per second on one core.

It reads a data set's file, prepares batches for a ViT-B/32, and writes shards. The baseline only
decodes and resizes the same images, from memory.
"""

import io
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from PIL import Image

from composcope.core.space import encode_labels
from composcope.data.generated import draw
from composcope.encoders.contract import Options
from composcope.encoders.running import feed, locate_weights, open_encoder
from composcope.io.archive import Labels, open_archive, write_archive
from composcope.io.shards import Shards
from composcope.io.store import Store
from composcope.pipeline.encoder_stages import reuse_freed_memory

BATCH_SIZE = 128


def photograph(rng, kind, size):
    """Smooth colours with fine noise, which compress about as photographs do."""
    coarse = Image.fromarray(rng.integers(256, size=(24, 24, 3), dtype=np.uint8)).resize(size)
    pixels = (np.asarray(coarse) + rng.normal(0, 4, (*size[::-1], 3))).clip(0, 255)
    Image.fromarray(pixels.astype(np.uint8)).save(file := io.BytesIO(), kind, quality=90)
    return file.getvalue()


def best_rates(count, *works):
    """By CPU time, over all threads. The works take turns, as the machine's speed drifts."""
    seconds = []
    for work in works * 3:
        start = time.process_time()
        work()
        seconds.append(time.process_time() - start)
    return count / np.reshape(seconds, (3, -1)).min(axis=0)


def fed(encoder, archive, count):
    batches = [
        range(start, min(start + BATCH_SIZE, count)) for start in range(0, count, BATCH_SIZE)
    ]
    planned = [(str(rows[0]), [archive.digests[row] for row in rows]) for rows in batches]
    with (
        tempfile.TemporaryDirectory() as folder,
        feed(encoder, archive.images, batches, 1) as ready,
    ):
        # Repeated images must not count as stored already.
        planned = [(key, [key.encode().ljust(8) + d for d in digests]) for key, digests in planned]
        store = Store(Path(folder))
        shards = Shards(store, "key")
        for (key, digests), batch in zip(planned, ready, strict=True):
            with store.writing(key):
                shards.add(digests, np.zeros((len(batch()), 512), np.float32), "stand-in")


def alone(encoder, images, resizes):
    for image in images:
        decoded = (
            Image.open(io.BytesIO(image)) if isinstance(image, bytes) else Image.fromarray(image)
        )
        if resizes:
            encoder.transform([decoded])
        else:
            np.asarray(decoded)


def measure(name, images, folder, weights):
    rows = np.arange(len(images))
    labels = Labels(*encode_labels(pd.DataFrame({"a": rows % 2, "b": rows % 3})), [*map(str, rows)])
    write_archive(folder / "data.h5", labels, rows, images, {})
    for resize in ("reference", "device"):
        with (
            open_encoder("open_clip", weights, Options(resize=resize)) as encoder,
            open_archive(folder / "data.h5") as archive,
        ):
            encoder.device_name = "stand-in"
            resizes = encoder.prepare(archive.images([0])).dtype != torch.uint8
            ours, plain = best_rates(
                len(images),
                partial(fed, encoder, archive, len(images)),
                partial(alone, encoder, images, resizes),
            )
        baseline = "decoding and resizing" if resizes else "decoding"
        print(f"{name}, {resize}: {ours:,.0f} images/s, {ours / plain:.0%} of {baseline} alone")


if __name__ == "__main__":
    torch.set_num_threads(1)
    reuse_freed_memory()
    rng = np.random.default_rng(0)
    weights = locate_weights({"backend": "open_clip", "name": "ViT-B-32", "pretrained": "random"})
    cases = {
        "64 pixels": [draw("red", "heart", 0.5, angle, 0.5, 0.5, 64) for angle in range(128)] * 8,
        "512 pixels, JPEG": [photograph(rng, "JPEG", (512, 512)) for _ in range(8)] * 32,
        "512 pixels, PNG": [photograph(rng, "PNG", (512, 512)) for _ in range(8)] * 16,
        "12 megapixels, JPEG": [photograph(rng, "JPEG", (4000, 3000))] * 8,
    }
    with tempfile.TemporaryDirectory() as scratch:
        for name, images in cases.items():
            measure(name, images, Path(scratch), weights)
