"""Each backend against its library's own documented usage."""

import json
import weakref
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager

import numpy as np
import open_clip
import pytest
import timm
import tokenizers
import torch
import transformers
from PIL import Image

from composcope.core.probe import unit_rows
from composcope.data.generated import draw
from composcope.encoders import devices, running
from composcope.encoders.contract import FINAL, Options
from composcope.encoders.running import encode_rows, locate_weights, open_encoder

RNG = np.random.default_rng(0)
IMAGES = [
    draw("red", "heart", 0.5, 20, 0.4, 0.6, 64),
    draw("blue", "star", 0.4, 0, 0.5, 0.5, 64),
    draw("white", "square", 0.8, 40, 0.5, 0.5, 300)[:, 30:],
    RNG.integers(256, size=(40, 90, 3), dtype=np.uint8),
    RNG.integers(256, size=(64, 64, 3), dtype=np.uint8),
]
PICTURES = [Image.fromarray(image) for image in IMAGES]
RESNET = {"backend": "timm", "name": "resnet18.a1_in1k"}
TINY_CLIP = {
    "embed_dim": 16,
    "quick_gelu": True,
    "vision_cfg": {"image_size": 96, "layers": 3, "width": 64, "head_width": 32, "patch_size": 16},
    "text_cfg": {"context_length": 16, "vocab_size": 49408, "width": 16, "heads": 2, "layers": 1},
}


@contextmanager
def encoder_of(settings, **options):
    with open_encoder(settings["backend"], locate_weights(settings), Options(**options)) as encoder:
        yield encoder


def run(encoder, batch_size=2):
    return encode_rows(encoder, lambda rows: [IMAGES[row] for row in rows], range(5), batch_size)


def error(ours, theirs):
    theirs = np.asarray(theirs)
    return (np.linalg.norm(ours - theirs, axis=1) / np.linalg.norm(theirs, axis=1)).max()


def assert_matches(settings, expected):
    with encoder_of(settings) as encoder:
        for batch_size in (1, 2, 64):
            assert error(run(encoder, batch_size)[FINAL], expected) < 1e-4


@pytest.fixture(autouse=True)
def _no_gradients():
    with torch.no_grad():
        yield


@pytest.fixture(scope="module")
def tiny_clip(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clip")
    (folder / "tiny-clip.json").write_text(json.dumps(TINY_CLIP))
    open_clip.add_model_config(folder / "tiny-clip.json")
    path = folder / "epoch_9.pt"
    torch.save({"epoch": 9, "state_dict": open_clip.create_model("tiny-clip").state_dict()}, path)
    return {"backend": "open_clip", "name": "tiny-clip", "pretrained": str(path)}


@pytest.fixture(scope="module")
def tiny_dino(tmp_path_factory):
    """DINOv2's architecture and preprocessing, with random weights."""
    folder = tmp_path_factory.mktemp("dino")
    torch.manual_seed(0)
    config = transformers.Dinov2Config(hidden_size=32, num_hidden_layers=6, num_attention_heads=2)
    transformers.Dinov2Model(config).save_pretrained(folder)
    transformers.BitImageProcessor(
        size={"shortest_edge": 256},
        image_mean=timm.data.IMAGENET_DEFAULT_MEAN,
        image_std=timm.data.IMAGENET_DEFAULT_STD,
    ).save_pretrained(folder)
    return {"backend": "transformers", "name": str(folder)}


def open_clip_usage(name, **arguments):
    model, _, preprocess = open_clip.create_model_and_transforms(name, **arguments)
    return model.eval(), torch.stack([preprocess(picture) for picture in PICTURES])


def test_open_clip_checkpoint(tiny_clip):
    model, inputs = open_clip_usage("tiny-clip", pretrained=tiny_clip["pretrained"])
    assert_matches(tiny_clip, model.encode_image(inputs))


def test_open_clip_folder_uses_its_own_preprocessing(tiny_clip, tmp_path):
    config = {
        "model_cfg": TINY_CLIP,
        "preprocess_cfg": {"mean": [0.1] * 3, "resize_mode": "squash"},
    }
    (tmp_path / "open_clip_config.json").write_text(json.dumps(config))
    torch.save(
        torch.load(tiny_clip["pretrained"])["state_dict"], tmp_path / "open_clip_pytorch_model.bin"
    )
    model, inputs = open_clip_usage(f"local-dir:{tmp_path}")
    assert_matches(
        {"backend": "open_clip", "name": f"local-dir:{tmp_path}"}, model.encode_image(inputs)
    )


def test_open_clip_tag_uses_the_tags_preprocessing(tiny_clip, monkeypatch):
    tag = {
        "file": tiny_clip["pretrained"],
        "quick_gelu": True,
        "mean": (0.5,) * 3,
        "std": (0.5,) * 3,
    }
    monkeypatch.setitem(open_clip.pretrained._PRETRAINED, "tiny-clip", {"mine": tag})
    model, inputs = open_clip_usage("tiny-clip", pretrained="mine")
    assert_matches(tiny_clip | {"pretrained": "mine"}, model.encode_image(inputs))


@pytest.mark.slow
def test_random_weights_are_seeded():
    torch.manual_seed(3)
    model, inputs = open_clip_usage("ViT-B-32-quickgelu")
    settings = {"backend": "open_clip", "name": "ViT-B-32-quickgelu", "pretrained": "random"}
    assert_matches(settings | {"seed": 3}, model.encode_image(inputs))


def test_timm_from_the_hub_and_from_a_fine_tuned_checkpoint(tmp_path):
    model = timm.create_model(RESNET["name"], pretrained=True, num_classes=0).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    expected = model(torch.stack([transform(picture) for picture in PICTURES]))
    assert_matches(RESNET, expected)
    model.reset_classifier(7)
    torch.save(model.state_dict(), tmp_path / "tuned.pt")
    assert_matches(RESNET | {"pretrained": str(tmp_path / "tuned.pt")}, expected)


def test_transformers_poolings(tiny_dino):
    inputs = transformers.AutoImageProcessor.from_pretrained(tiny_dino["name"])(
        PICTURES, return_tensors="pt"
    )
    outputs = transformers.AutoModel.from_pretrained(tiny_dino["name"])(**inputs)
    assert_matches(tiny_dino, outputs.pooler_output)
    with encoder_of(tiny_dino | {"pooling": "mean"}) as encoder:
        assert error(run(encoder)[FINAL], outputs.last_hidden_state.mean(dim=1)) < 1e-4


def test_pixels_are_block_means():
    with encoder_of({"backend": "pixels"}) as encoder:
        vectors = run(encoder)[FINAL]
    means = IMAGES[4].reshape(16, 4, 16, 4, 3).mean(axis=(1, 3))
    # Pillow rounds to a level after each of the two axes.
    assert np.abs(np.rint(vectors[4] * 255) - means.ravel()).max() <= 1


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"backend": "open_clip", "name": "ViT-B-32", "pretrained": "openai"}, "QuickGELU"),
        ({"backend": "open_clip", "name": "ViT-B-32"}, "Set `pretrained`"),
        ({"backend": "open_clip", "name": "ViT-B-32", "pretrained": "gone.pt"}, "neither a file"),
        ({"backend": "open_clip", "name": "ViT-Z", "pretrained": "random"}, "no model 'ViT-Z'"),
        ({"backend": "timm", "name": "resnet19"}, "no model 'resnet19'"),
        (RESNET | {"pretrained": "gone.pt"}, "gone.pt does not exist"),
    ],
)
def test_weights_that_cannot_be_had(settings, cause):
    with pytest.raises(ValueError, match=cause):
        locate_weights(settings)


def test_a_checkpoint_of_another_model_is_refused(tiny_clip):
    with (
        pytest.raises(ValueError, match="Cannot load the model"),
        encoder_of(RESNET | {"pretrained": tiny_clip["pretrained"]}),
    ):
        pass


def test_output_that_is_not_finite_is_refused(tiny_clip):
    with encoder_of(tiny_clip) as encoder:
        encoder.module.visual.proj[0] = torch.inf
        with pytest.raises(ValueError, match="not finite"):
            run(encoder)


@pytest.mark.parametrize(
    ("gpus", "mps", "expected"),
    [(2, True, ["cuda:0", "cuda:1"]), (0, True, ["mps"]), (0, False, ["cpu"])],
)
def test_auto_prefers_cuda_then_mps(monkeypatch, gpus, mps, expected):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)
    assert devices.candidates("auto") == expected
    with pytest.raises(ValueError, match="'cuda:5' is absent"):
        devices.candidates("cuda:5")


def test_open_clip_text_and_layers(tiny_clip):
    model, inputs = open_clip_usage("tiny-clip", pretrained=tiny_clip["pretrained"])
    tokens, expected = model.visual._embeds(inputs), {FINAL: model.encode_image(inputs)}
    for layer, block in enumerate(model.visual.transformer.resblocks, start=1):
        tokens = block(tokens)
        expected[layer] = tokens.mean(dim=1)
    for layers in ((1,), (2, 3)):
        with encoder_of(tiny_clip, layers=layers) as encoder:
            outputs = run(encoder)
            assert set(outputs) == {FINAL, *layers}
            assert all(error(outputs[layer], expected[layer]) < 1e-4 for layer in outputs)
    text = model.encode_text(open_clip.get_tokenizer("tiny-clip")(["a heart", "a star"]))
    assert error(encoder.encode_text(["a heart", "a star"]), text) < 1e-4
    with (
        pytest.raises(ValueError, match="block 4, but the model has 3"),
        encoder_of(tiny_clip, layers=(4,)),
    ):
        pass


def test_layers_of_timm_and_transformers(tiny_dino):
    model = timm.create_model(RESNET["name"], pretrained=True, features_only=True).eval()
    with encoder_of(RESNET, layers=(3,)) as encoder:
        assert error(run(encoder)[3], model(encoder.transform(PICTURES))[2].mean(dim=(2, 3))) < 1e-4
    model = transformers.AutoModel.from_pretrained(tiny_dino["name"])
    with encoder_of(tiny_dino, layers=(5,)) as encoder:
        states = model(encoder.transform(PICTURES), output_hidden_states=True).hidden_states
        assert error(run(encoder)[5], states[5].mean(dim=1)) < 1e-4


def test_zero_shot_equals_siglips_documented_usage(tiny_dino, tmp_path):
    """With a small SigLIP of random weights. It pools the last of 64 positions too."""
    words = ["<pad>", "<unk>", "a", "red", "heart", "star"]
    backend = tokenizers.Tokenizer(
        tokenizers.models.WordLevel({word: index for index, word in enumerate(words)}, "<unk>")
    )
    backend.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=backend, pad_token="<pad>")
    shape = {
        "hidden_size": 16,
        "intermediate_size": 32,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
    }
    config = transformers.SiglipConfig(
        text_config=shape | {"vocab_size": 6}, vision_config=shape | {"image_size": 32}
    )
    model, processor = (
        transformers.SiglipModel(config).eval(),
        transformers.SiglipImageProcessor(size={"height": 32, "width": 32}),
    )
    for part in (tokenizer, model, processor):
        part.save_pretrained(tmp_path)
    tokens = tokenizer(
        ["a red heart", "a star"], padding="max_length", max_length=64, return_tensors="pt"
    )
    expected = model(**tokens, **processor(PICTURES, return_tensors="pt"))

    settings = {"backend": "transformers", "name": str(tmp_path)}
    assert locate_weights(settings).has_text_tower
    assert not locate_weights(tiny_dino).has_text_tower
    with encoder_of(settings) as encoder:
        images, text = run(encoder)[FINAL], encoder.encode_text(["A red heart", "a star"])
    assert error(unit_rows(images), expected.image_embeds) < 1e-4
    assert error(unit_rows(text), expected.text_embeds) < 1e-4


@pytest.mark.parametrize("model", ["clip", "resnet", "dino"])
def test_resizing_on_the_device_matches_the_reference(model, tiny_clip, tiny_dino):
    settings = {"clip": tiny_clip, "resnet": RESNET, "dino": tiny_dino}[model]
    with encoder_of(settings, resize="device") as encoder:
        recipe = encoder.preprocessing()
        for image, picture in zip(IMAGES, PICTURES, strict=True):
            levels = (
                (recipe(torch.tensor(image)[None]) - encoder.transform([picture])).abs()
                * 255
                * max(recipe.std)
            )
            # Each of the two axes may round the other way.
            assert levels.max() < 2.1
            assert levels.mean() < 0.05
        reference = encoder.forward(encoder.transform(PICTURES))
        assert error(run(encoder)[FINAL], reference) < 0.02


def test_reduced_precision_is_close_and_different(tiny_clip):
    with encoder_of(tiny_clip) as exact, encoder_of(tiny_clip, precision="bfloat16") as reduced:
        assert 1e-4 < error(run(reduced)[FINAL], run(exact)[FINAL]) < 0.05


def test_running_out_of_gpu_memory_halves_the_batch(tiny_clip):
    with encoder_of(tiny_clip) as encoder:
        expected, sizes = run(encoder)[FINAL], []

        def small_gpu(inputs):
            sizes.append(len(inputs))
            if len(inputs) > 2:
                raise torch.OutOfMemoryError
            return encoder.forward(inputs)

        encoder._forward = small_gpu
        assert error(run(encoder, batch_size=5)[FINAL], expected) < 1e-5
    assert sizes == [5, 2, 2, 1]


def test_jobs_take_different_gpus_and_wait_when_all_are_taken(tmp_path):
    locks = [tmp_path / "0", tmp_path / "1"]

    def take():
        with devices.first_free(locks) as index:
            return index

    with ThreadPoolExecutor() as pool, devices.first_free(locks) as first:
        with devices.first_free(locks) as second:
            third = pool.submit(take)
            assert not wait([third], timeout=0.5).done
        assert (first, second, third.result()) == (0, 1, 1)


def test_batches_prepared_ahead_in_threads_keep_their_order(tiny_clip):
    with encoder_of(tiny_clip, resize="device") as encoder:
        expected = run(encoder)[FINAL]
        encoder.device_name = "a GPU"
        assert np.array_equal(run(encoder)[FINAL], expected)


@pytest.mark.parametrize("resize", ["reference", "device"])
def test_large_images_are_shrunk_as_they_are_decoded(tiny_clip, resize):
    photograph, held, most = draw("red", "heart", 0.5, 0, 0.5, 0.5, 1000), weakref.WeakSet(), []

    class Decoded(np.ndarray):
        __hash__ = object.__hash__

    def read(rows):
        for row in rows:
            held.add(
                image := (photograph if row % 3 else photograph[::20, ::20]).copy().view(Decoded)
            )
            most.append(sum(image.nbytes for image in held))
            yield image

    with encoder_of(tiny_clip, resize=resize) as encoder:
        together, alone = (encode_rows(encoder, read, range(12), size)[FINAL] for size in (12, 1))
    assert max(most) < 3 * photograph.nbytes
    assert error(together, alone) < 1e-4


def test_the_feed_keeps_ahead_only_what_fits(monkeypatch):
    begun, leads = [], []

    class StandIn:
        device_name = "a GPU"

        def prepare(self, images):
            begun.append(len(images))
            return np.zeros((len(images), 100), np.uint8)

    monkeypatch.setattr(running, "MOST_BYTES_AHEAD", 2000)
    with running.feed(StandIn(), list, [range(10)] * 30, workers=8) as ready:
        for done, result in enumerate(ready, 1):
            result()
            leads.append(len(begun) - done)
    assert len(leads) == 30 and max(leads) <= 2
