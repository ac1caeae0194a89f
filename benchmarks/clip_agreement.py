"""The catalogue's OpenAI CLIP models against plain open_clip. It downloads about 2.3 GB."""

import numpy as np
import open_clip
import torch
from PIL import Image
from sklearn.datasets import load_sample_images

from composcope.core.probe import unit_rows
from composcope.data.generated import draw
from composcope.encoders.contract import FINAL, Options
from composcope.encoders.running import encode_rows, locate_weights, open_encoder

PROMPTS = ["a photo of a red heart", "Two GREEN ovals, striped.", "a temple by a lake"]
IMAGES = [*load_sample_images().images, draw("red", "heart", 0.5, 20, 0.5, 0.5, 64)]


def least_cosine(ours, theirs):
    cosines = (unit_rows(ours.astype(float)) * unit_rows(theirs.double().numpy())).sum(axis=1)
    assert cosines.min() > 0.9999, cosines
    return f"{cosines.min():.7f}"


if __name__ == "__main__":
    for name in ("ViT-B-32-quickgelu", "ViT-L-14-quickgelu"):
        model, _, transform = open_clip.create_model_and_transforms(name, pretrained="openai")
        with torch.no_grad():
            inputs = torch.stack([transform(Image.fromarray(image)) for image in IMAGES])
            images = model.eval().encode_image(inputs)
            texts = model.encode_text(open_clip.get_tokenizer(name)(PROMPTS))
        weights = locate_weights({"backend": "open_clip", "name": name, "pretrained": "openai"})
        for resize in ("reference", "device"):
            with open_encoder("open_clip", weights, Options(resize=resize)) as encoder:
                ours = encode_rows(encoder, lambda rows: [IMAGES[row] for row in rows], range(3), 3)
                prompts = np.asarray(encoder.encode_text(PROMPTS))
            print(
                f"{name}, resize: {resize}: images {least_cosine(ours[FINAL], images)}, "
                f"prompts {least_cosine(prompts, texts)}"
            )
