"""How far each precision and resize path moves the metrics of DINOv2-S on sprites."""

import numpy as np

from composcope import audit
from composcope.data.generated import read_sprites
from composcope.encoders.contract import FINAL, Options
from composcope.encoders.running import encode_rows, locate_weights, open_encoder


def main() -> None:
    source = read_sprites({"grid": {"size": [0.4], "y": [0.5]}, "resolution": 64})
    images = list(source.images(np.arange(len(source.labels))))
    weights = locate_weights({"backend": "transformers", "name": "facebook/dinov2-small"})
    reference = None
    for choices in ({}, {"resize": "device"}, {"precision": "bfloat16"}):
        with open_encoder("transformers", weights, Options("auto", **choices)) as encoder:
            vectors = encode_rows(
                encoder, lambda rows: [images[row] for row in rows], range(len(images)), 16
            )
        metrics = audit(vectors[FINAL], source.labels, shuffles=0, supports=[]).metrics
        values = metrics.set_index(["metric", "concept"])["value"]
        if reference is None:
            reference = values
        else:
            moved = (values - reference).abs()
            print(
                f"{choices} on {encoder.device_name}: at most {moved.max():.4f}, in "
                f"{moved.idxmax()}"
            )


if __name__ == "__main__":
    main()
