"""Time the survey's encoders, with random weights, and extrapolate to all its images."""

import time
from pathlib import Path

import numpy as np
import torch
import yaml

from composcope.encoders.contract import FINAL, Options
from composcope.encoders.running import encode_rows, locate_weights, open_encoder
from composcope.pipeline.encoder_stages import reuse_freed_memory

CONFIG = Path(__file__).parents[1] / "config"
IMAGES = 180_000 + 64_800 + 39_744


def main() -> None:
    reuse_freed_memory()
    catalogue = yaml.safe_load((CONFIG / "config.yaml").read_text())["models"]
    count, batch_size = (2048, 128) if torch.cuda.is_available() else (16, 8)
    images = np.random.default_rng(0).integers(256, size=(count, 64, 64, 3), dtype=np.uint8)
    for name in yaml.safe_load((CONFIG / "paper.yaml").read_text())["run"]["models"]:
        settings = catalogue[name]
        weights = locate_weights(settings | {"pretrained": "random"})
        with open_encoder(settings["backend"], weights, Options("auto")) as encoder:
            # The first pass only warms up.
            for rows in (range(batch_size), range(count)):
                start = time.perf_counter()
                vectors = encode_rows(encoder, lambda rows: list(images[rows]), rows, batch_size)
            rate = count / (time.perf_counter() - start)
        hours, gigabytes = IMAGES / rate / 3600, IMAGES * vectors[FINAL][0].nbytes / 1e9
        print(
            f"{name} on {encoder.device_name}: {rate:.2f} images/s; extrapolated, "
            f"{hours:.1f} hours and {gigabytes:.2f} GB",
            flush=True,
        )


if __name__ == "__main__":
    main()
