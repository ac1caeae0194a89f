"""Anyone's checkpoint gives its library's own vectors, or a message."""

import argparse
import copy
import json
import os
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import open_clip
import pytest
import timm
import torch
import transformers
from test_encoders import PICTURES, TINY_CLIP, encoder_of, error, open_clip_usage, run

from composcope import audit, embed
from composcope.encoders import adoption, devices, hub
from composcope.encoders.checkpoints import read_checkpoint
from composcope.encoders.contract import FINAL
from composcope.encoders.running import feed, locate_weights
from composcope.io.shards import Shards
from composcope.io.store import Store
from workflows import write_mugs

SHAPE = {
    "hidden_size": 16,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
}
VIT = SHAPE | {"image_size": 32, "patch_size": 8}
PROCESSOR = transformers.ViTImageProcessor(size={"height": 32, "width": 32})
INPUTS = PROCESSOR(PICTURES, return_tensors="pt")


@pytest.fixture(autouse=True)
def _no_gradients():
    with torch.no_grad():
        yield


def vectors(settings, **options):
    with encoder_of(settings, **options) as encoder:
        return run(encoder), encoder.facts


def timm_usage(model, **changes):
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model) | changes)
    features = model.eval().forward_features(torch.stack([*map(transform, PICTURES)]))
    return model.forward_head(features, pre_logits=True)


def prefixed(prefix, model):
    return {prefix + key: value for key, value in model.state_dict().items()}


class Settings(dict):
    """As Lightning's AttributeDict."""


WRAPPINGS = {
    "lightning": lambda model: {
        "state_dict": prefixed("net.backbone.", model),
        "hyper": Settings(a=1),
    },
    "compiled": lambda model: {"model_state_dict": prefixed("module._orig_mod.", model)},
    "nested": lambda model: {
        "a": [{"b": model.state_dict()}],
        "best": np.float64(1),
        "out": Path("x"),
    },
    "namespace": lambda model: {"model": model.state_dict(), "args": argparse.Namespace(lr=1)},
}


@pytest.mark.parametrize("wrapping", WRAPPINGS)
def test_weights_are_found_under_any_key_and_prefix(tmp_path, wrapping):
    model = timm.create_model("test_resnet", num_classes=7)
    torch.save(WRAPPINGS[wrapping](model), tmp_path / "a.ckpt")
    found, facts = vectors(
        {"backend": "timm", "name": "test_resnet", "pretrained": str(tmp_path / "a.ckpt")}
    )
    assert error(found[FINAL], timm_usage(model)) < 1e-4
    assert facts.warnings == []


def test_a_checkpoints_code_is_not_run(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.makedirs, (str(tmp_path / "ran"),)

    torch.save(
        {"model": timm.create_model("test_resnet").state_dict(), "trap": Trap()}, tmp_path / "a.pt"
    )
    with pytest.raises(ValueError, match="Cannot load"):
        vectors({"backend": "timm", "name": "test_resnet", "pretrained": str(tmp_path / "a.pt")})
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("plain", "averaged"), [("state_dict", "state_dict_ema"), ("student", "teacher")]
)
def test_of_several_sets_the_choice_is_named_and_can_be_changed(tmp_path, plain, averaged):
    models = {name: timm.create_model("test_resnet") for name in (plain, averaged)}
    torch.save({name: each.state_dict() for name, each in models.items()}, tmp_path / "a.pt")
    settings = {"backend": "timm", "name": "test_resnet", "pretrained": str(tmp_path / "a.pt")}
    found, facts = vectors(settings)
    assert error(found[FINAL], timm_usage(models[averaged])) < 1e-4
    assert f"{averaged!r} was used; set `state_dict` to use {plain!r}" in facts.warnings[0]
    assert (
        error(vectors(settings | {"state_dict": plain})[0][FINAL], timm_usage(models[plain])) < 1e-4
    )
    with pytest.raises(ValueError, match="names 0 sets"):
        vectors(settings | {"state_dict": "momentum"})


def test_arguments_give_another_image_size_and_a_deeper_model_is_refused(tmp_path):
    model = timm.create_model("test_vit", img_size=96)
    torch.save(model.state_dict(), tmp_path / "a.pt")
    settings = {"backend": "timm", "name": "test_vit", "pretrained": str(tmp_path / "a.pt")}
    with pytest.raises(ValueError, match=r"arguments: \{img_size"):
        vectors(settings)
    settings |= {"arguments": {"img_size": 96}, "preprocessing": {"mean": [0, 0, 0]}}
    expected = timm_usage(model, input_size=(3, 96, 96), mean=(0, 0, 0))
    assert error(vectors(settings)[0][FINAL], expected) < 1e-4
    with pytest.raises(ValueError, match=r"this model lacks: 'blocks\.5"):
        vectors(settings | {"arguments": {"img_size": 96, "depth": 5}})


def clip_checkpoint(folder, name, **vision):
    config = TINY_CLIP | {"vision_cfg": vision or TINY_CLIP["vision_cfg"]}
    (folder / f"{name}.json").write_text(json.dumps(config))
    open_clip.add_model_config(folder / f"{name}.json")
    model = open_clip.create_model(name).eval()
    torch.save({"state_dict": prefixed("_orig_mod.", model)}, folder / "a.pt")
    return model, {"backend": "open_clip", "name": name, "pretrained": str(folder / "a.pt")}


def test_a_checkpoint_gets_the_preprocessing_that_the_tags_agree_on(tmp_path, monkeypatch):
    model, settings = clip_checkpoint(tmp_path, "tagged-clip")
    tags = {"one": {"mean": (0.5,) * 3, "std": (0.5,) * 3, "resize_mode": "squash"}}
    monkeypatch.setitem(open_clip.pretrained._PRETRAINED, "tagged-clip", tags)
    inputs = open_clip_usage(
        "tagged-clip", **{f"image_{key}": each for key, each in tags["one"].items()}
    )[1]
    assert error(vectors(settings)[0][FINAL], model.encode_image(inputs)) < 1e-4
    assert locate_weights(settings).warnings == []

    tags["other"] = {}
    with pytest.raises(ValueError, match="Set `preprocessing` to the tag"):
        locate_weights(settings)
    for given in ("one", tags["one"]):
        assert locate_weights(settings | {"preprocessing": given}).warnings == []
        assert (
            error(
                vectors(settings | {"preprocessing": given})[0][FINAL], model.encode_image(inputs)
            )
            < 1e-4
        )


@pytest.mark.parametrize(
    ("vision", "module"),
    [
        (
            {"layers": [1, 1, 3, 1], "width": 8, "head_width": 8, "patch_size": None},
            "visual.layer2",
        ),
        ({"timm_model_name": "convnext_atto", "timm_pool": ""}, "visual.trunk.stages.1"),
    ],
)
def test_open_clips_layers_are_stages(tmp_path, vision, module):
    model, settings = clip_checkpoint(tmp_path, module.replace(".", "-"), image_size=64, **vision)
    outputs = []
    model.get_submodule(module).register_forward_hook(
        lambda *each: outputs.append(each[2].mean(dim=(2, 3)))
    )
    model.encode_image(open_clip_usage(settings["name"])[1])
    found, facts = vectors(settings, layers=(2,))
    assert (facts.modules, error(found[2], outputs[0]) < 1e-4) == ({2: module}, True)


def saved(folder, model):
    model.eval().save_pretrained(folder)
    PROCESSOR.save_pretrained(folder)
    return {"backend": "transformers", "name": str(folder)}


def swin():
    sizes = {"image_size": 32, "patch_size": 2, "embed_dim": 8, "window_size": 2}
    return transformers.SwinModel(
        transformers.SwinConfig(depths=[1, 1, 5], num_heads=[1, 1, 1], **sizes)
    )


def convnext():
    config = transformers.ConvNextConfig(hidden_sizes=[4, 8, 12, 16], depths=[1, 1, 5, 1])
    return transformers.ConvNextModel(config)


@pytest.mark.parametrize("make", [swin, convnext])
def test_transformers_layers_are_stages(tmp_path, make):
    found, facts = vectors(saved(tmp_path, model := make()), layers=(1,))
    state = model(**INPUTS, output_hidden_states=True).hidden_states[1]
    assert error(found[1], state.mean(dim=1 if state.ndim == 3 else (2, 3))) < 1e-4
    assert facts.modules[1] in ("encoder.layers.0", "encoder.stages.0")


@pytest.mark.parametrize(
    "make",
    [
        swin,
        lambda: transformers.SiglipVisionModel(transformers.SiglipVisionConfig(**VIT)),
        lambda: transformers.IJepaModel(transformers.IJepaConfig(**VIT)),
    ],
)
def test_a_patch_does_not_pass_for_a_class_token(tmp_path, make):
    with pytest.raises(ValueError, match="no class token"):
        vectors(saved(tmp_path, make()) | {"pooling": "cls"})


def test_mae_is_unmasked_and_masked_vectors_are_neither_made_nor_adopted(tmp_path):
    model = transformers.ViTMAEForPreTraining(
        transformers.ViTMAEConfig(**VIT, decoder_num_hidden_layers=1)
    )
    settings = saved(tmp_path / "mae", model) | {"pooling": "mean"}
    masked = model.vit(**INPUTS).last_hidden_state.mean(dim=1).numpy()
    model.config.mask_ratio = 0.0
    found, facts = vectors(settings)
    assert error(found[FINAL], model.vit(**INPUTS).last_hidden_state.mean(dim=1)) < 1e-4
    assert facts.warnings == []
    with pytest.raises(ValueError, match="two different vectors"):
        vectors(settings | {"arguments": {"mask_ratio": 0.75}})

    store, digests = Store(tmp_path / "store"), [bytes([row]) * 32 for row in range(5)]
    now = dict.fromkeys(["recipe", "weights_digest", "precision", "resize", "backend_code"], "x")
    now |= {"backend": "transformers", "versions": {"torch": "2"}}
    for version, stored, adopted in (("0", masked, False), ("1", found[FINAL] * (1 + 1e-6), True)):
        before, identity = (now | {"recipe": version, "versions": {"torch": each}} for each in "12")
        adoption.record_encoder(store, before, FINAL, {})
        Shards(store, adoption.key_of(before, FINAL)).add(digests, stored, "cpu")
        shards = Shards(store, adoption.key_of(identity, FINAL))

        def encode(some):
            return {FINAL: found[FINAL][[digest[0] for digest in some]]}

        adoption.adopt(
            store,
            identity,
            {FINAL: shards},
            digests,
            lambda some: [(9, 9)] * len(some),
            encode,
            "cpu",
            3,
        )
        assert len(shards.missing(digests)) == (0 if adopted else 2)
        assert error(shards.read(digests[:1]), found[FINAL][:1]) < 1e-4


def test_the_saved_architecture_is_honoured_and_unused_weights_are_named(tmp_path):
    model = transformers.CLIPVisionModelWithProjection(
        transformers.CLIPVisionConfig(**VIT, projection_dim=5)
    )
    assert error(vectors(saved(tmp_path, model))[0][FINAL], model(**INPUTS).image_embeds) < 1e-4
    model = transformers.ViTModel(transformers.ViTConfig(**VIT))
    model.adapter = torch.nn.Linear(2, 2)
    assert "'adapter.bias'" in vectors(saved(tmp_path, model))[1].warnings[0]


def test_a_folder_without_a_tokenizer_gets_no_zero_shot_figures(tmp_path):
    model = transformers.CLIPModel(transformers.CLIPConfig(text_config=SHAPE, vision_config=VIT))
    weights = locate_weights(saved(tmp_path, model))
    assert not weights.has_text_tower
    assert "no tokenizer files" in weights.warnings[0]


@pytest.mark.parametrize("absent", ["preprocessor_config.json", "config.json", "model-00002-*"])
def test_a_partial_cache_is_completed(tmp_path, monkeypatch, absent):
    model = transformers.ViTModel(transformers.ViTConfig(**VIT))
    for name in ("cache", "hub"):
        model.save_pretrained(tmp_path / name, max_shard_size="20KB")
        PROCESSOR.save_pretrained(tmp_path / name)
    monkeypatch.setattr(
        hub,
        "snapshot_download",
        lambda *_, local_files_only=False, **__: (
            tmp_path / ("cache" if local_files_only else "hub")
        ),
    )
    settings = {"backend": "transformers", "name": "some/model"}
    assert locate_weights(settings).files[0].parent.name == "cache"
    next((tmp_path / "cache").glob(absent)).unlink()
    assert locate_weights(settings).files[0].parent.name == "hub"


@pytest.mark.parametrize("card", [None, SimpleNamespace(major=7, minor=0, name="V100")])
def test_auto_falls_back_from_a_card_that_cannot_run(monkeypatch, caplog, card):
    def properties(_):
        if card is None:
            raise RuntimeError("The NVIDIA driver on your system is too old")
        return card

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_100"])
    monkeypatch.setattr(torch.cuda, "get_device_properties", properties)
    with devices.claim("auto") as device:
        assert (device, "cu126" in caplog.text) == ("cpu", True)
    with pytest.raises(ValueError, match=r"too old|no kernels for the V100"):
        devices.usable("cuda")


def test_the_feed_reads_ahead_of_the_batch_in_hand():
    encoder, read = SimpleNamespace(device_name="a GPU", prepare=list), []
    with feed(
        encoder, lambda rows: read.append(rows) or rows, [[0], [1], [2], [3], [4]], 2
    ) as ready:
        assert next(ready)() == [0]
    assert sorted(read) == [[0], [1], [2]]


def test_ones_own_module_is_embedded_and_left_as_it_was(tmp_path):
    layers = (
        torch.nn.AdaptiveAvgPool2d(4),
        torch.nn.Flatten(),
        torch.nn.BatchNorm1d(48),
        torch.nn.Dropout(),
    )
    module, codes = (
        torch.nn.Sequential(*layers),
        torch.cartesian_prod(torch.arange(4), torch.arange(5)),
    )
    images = torch.rand(20, 3, 8, 8)
    module[2].eval()
    state = torch.get_rng_state()
    found = embed(module, torch.utils.data.TensorDataset(images, codes), batch_size=7)
    assert np.allclose(found.embeddings, copy.deepcopy(module).eval()(images))
    assert np.array_equal(found.labels, codes)
    assert [part.training for part in module] == [True, True, False, True]
    assert torch.equal(state, torch.get_rng_state())

    write_mugs(tmp_path)
    options = {
        "pattern": "{colour}/{shape}_{pose}.png",
        "transform": lambda image: (
            torch.tensor(np.array(image.resize((8, 8)))).permute(2, 0, 1) / 255
        ),
    }
    result = audit(*embed(module, tmp_path, **options), "additive", experiments=[], repair=False)
    assert result.value("accuracy", "colour") == 1
    with pytest.raises(ValueError, match="two different vectors"):
        embed(module, tmp_path, **options | {"transform": lambda _: torch.rand(3, 8, 8)})


def test_a_file_that_is_no_checkpoint_is_named(tmp_path):
    (tmp_path / "page.pt").write_text("<html>Please sign in</html>")
    with pytest.raises(ValueError, match=r"page\.pt is damaged, is no checkpoint"):
        read_checkpoint(tmp_path / "page.pt")
