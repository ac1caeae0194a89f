"""Our encoder against the usual loop of PIL, DataLoader and `encode_image`, on 64 × 64 images.

With a GPU, it also times each precision and resize path there, with the GPU's busy share.
"""

import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import open_clip
import torch
from PIL import Image

from composcope.encoders.contract import FINAL, Options
from composcope.encoders.running import encode_rows, locate_weights, open_encoder
from composcope.pipeline.plan import available_cores

REPEATS = 5
GPU_OPTIONS = [
    {},
    {"resize": "device"},
    {"resize": "device", "precision": "bfloat16"},
    {"resize": "device", "precision": "float16"},
    {"resize": "device", "precision": "float16", "compile": True},
]


class Pictures(torch.utils.data.Dataset):
    def __init__(self, images: np.ndarray, preprocess: Callable) -> None:
        self.images, self.preprocess = images, preprocess

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, row: int) -> torch.Tensor:
        return self.preprocess(Image.fromarray(self.images[row]))


@contextmanager
def gpu_busy(device: str, readings: list[float]) -> Iterator[None]:
    if device == "cpu":
        yield
        return
    card = f"GPU-{torch.cuda.get_device_properties(torch.cuda.current_device()).uuid}"
    query = ["--query-gpu=utilization.gpu", "--format=csv,noheader,nounits", "-lms", "100"]
    with subprocess.Popen(["nvidia-smi", "-i", card, *query], stdout=subprocess.PIPE) as monitor:
        try:
            yield
        finally:
            monitor.terminate()
        readings += map(float, monitor.stdout.read().split())


def compare(name: str, device: str, count: int, batch_size: int, choices: dict) -> None:
    images = np.random.default_rng(0).integers(256, size=(count, 64, 64, 3), dtype=np.uint8)
    workers = 0 if device == "cpu" else min(8, available_cores()) - 1
    torch.manual_seed(0)
    model, _, preprocess = open_clip.create_model_and_transforms(name)
    model = model.eval().to(device)

    @torch.no_grad()
    def usual() -> np.ndarray:
        loader = torch.utils.data.DataLoader(
            Pictures(images, preprocess), batch_size, num_workers=workers
        )
        return torch.cat([model.encode_image(batch.to(device)).cpu() for batch in loader]).numpy()

    weights = locate_weights({"backend": "open_clip", "name": name, "pretrained": "random"})
    seconds: dict[str, list[float]] = {"usual": [], "ours": []}
    readings: list[float] = []
    with open_encoder("open_clip", weights, Options(device, **choices)) as encoder:
        # In turns, so that a busy machine slows both alike.
        for _ in range(REPEATS):
            start = time.perf_counter()
            expected = usual()
            seconds["usual"].append(time.perf_counter() - start)
            readings.clear()
            with gpu_busy(device, readings):
                start = time.perf_counter()
                vectors = encode_rows(
                    encoder,
                    lambda rows: list(images[rows]),
                    range(count),
                    batch_size,
                    max(1, workers),
                )
                seconds["ours"].append(time.perf_counter() - start)
    error = (
        np.linalg.norm(vectors[FINAL] - expected, axis=1) / np.linalg.norm(expected, axis=1)
    ).max()
    before, after = (count / min(each) for each in seconds.values())
    busy = f", GPU {np.mean(readings):.0f}% busy" if readings else ""
    print(
        f"{name} on {encoder.device_name} {choices}: {after:.1f} images/s against "
        f"{before:.1f}, "
        f"{after / before:.2f}×, relative error {error:.1g}{busy}",
        flush=True,
    )


def main() -> None:
    compare("ViT-B-32-quickgelu", "cpu", 96, 16, {})
    if not torch.cuda.is_available():
        print("No GPU here, so the GPU rows are not measured.")
        return
    for name, count in (("ViT-B-32-quickgelu", 32_768), ("ViT-L-14-quickgelu", 4096)):
        for choices in GPU_OPTIONS:
            compare(name, "cuda", count, 256, choices)


if __name__ == "__main__":
    main()
