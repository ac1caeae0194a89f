"""One contract for every backend, pooling and precision, on tiny models with random weights."""

import io
import json
from functools import partial
from itertools import product
from types import SimpleNamespace

import numpy as np
import open_clip
import pytest
import soundfile
import timm
import torch
import transformers
import yaml
from PIL import Image
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from tokenizers import Tokenizer, models, pre_tokenizers

from composcope import embed
from composcope.encoders import adoption, devices, hub
from composcope.encoders.contract import CUT_SHORT, FINAL, Facts, Options
from composcope.encoders.running import encode_rows, locate_weights, open_encoder
from composcope.io.shards import Shards
from composcope.io.store import Store
from composcope.pipeline.encoder_stages import weights_digest
from composcope.registry.datasets import BACKENDS
from workflows import ROOT

RNG = np.random.default_rng(0)
WORDS = ["[UNK]", "[PAD]", "a", "red", "blue", "cup", "on", "the", "table"]
TEXTS = ["red cup", "a blue cup on the table", "cup", "the red table"]
IMAGES = [RNG.integers(256, size=(40, side, 3), dtype=np.uint8) for side in (32, 50, 90, 40)]
SOUNDS = [RNG.normal(0, 0.1, 320 * frames).astype(np.float32) for frames in (10, 40, 25, 12)]
SMALL = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
ENCODER = SMALL | {"intermediate_size": 32}
FAMILIES = {
    "Bert": ENCODER,
    "Roberta": ENCODER | {"max_position_embeddings": 12, "pad_token_id": 1},
    "XLNet": {"d_model": 32, "n_layer": 2, "n_head": 2, "d_inner": 32},
    "GPT2": SMALL | {"bos_token_id": 0, "eos_token_id": 0},
    "Llama": ENCODER,
}
POOLINGS = {
    "mean": lambda output: output.last_hidden_state[0].mean(0),
    "cls": lambda output: output.last_hidden_state[0, 0],
    "last": lambda output: output.last_hidden_state[0, -1],
    "pooler": lambda output: output.pooler_output[0],
}


def word_tokenizer():
    tokenizer = Tokenizer(models.WordLevel({word: i for i, word in enumerate(WORDS)}, "[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    return tokenizer


def saved_text_model(folder, family, dtype=torch.float32, **options):
    config = getattr(transformers, f"{family}Config")(vocab_size=len(WORDS), **FAMILIES[family])
    model = getattr(transformers, f"{family}Model")(config).eval()
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=word_tokenizer(), pad_token="[PAD]", padding_side="left", **options
    )
    model.to(dtype).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return model, tokenizer


# Each of these saves a model, and returns its settings, its kind of item, and its library's usage.


def text_model(folder, family, pooling):
    model, tokenizer = saved_text_model(folder, family)

    def usage(text):
        return POOLINGS[pooling](model(**tokenizer(text, return_tensors="pt")))

    return {"backend": "transformers", "name": str(folder), "pooling": pooling}, "text", usage


def sentence_model(folder, kind):
    base = folder.with_name("base")

    def tower(family, pooling, **options):
        saved_text_model(base, family, **options)
        return [modules.Transformer(str(base)), modules.Pooling(32, pooling)]

    template = "{% for m in messages %}the {{ m['content'] }}{% endfor %}"
    parts = {
        "half": lambda: tower("Bert", "mean", dtype=torch.bfloat16),
        "decoder": lambda: [*tower("GPT2", "lasttoken"), modules.Dense(32, 8)],
        "chat": lambda: tower("Llama", "lasttoken", chat_template=template),
        "static": lambda: [modules.StaticEmbedding(word_tokenizer(), embedding_dim=16)],
        "router": lambda: [
            modules.Router.for_query_document(*(tower("Bert", "mean") for _ in "qd"))
        ],
    }[kind]()
    SentenceTransformer(modules=parts, device="cpu").save(str(folder), create_model_card=False)
    if kind == "decoder":
        (folder / "2_Dense/model.safetensors").unlink()
        torch.save(parts[-1].state_dict(), folder / "2_Dense/pytorch_model.bin")
    model = SentenceTransformer(str(folder), device="cpu", model_kwargs={"dtype": torch.float32})
    assert error(embed(model, TEXTS).embeddings, [*map(model.encode, TEXTS)]) < 1e-4
    return {"backend": "sentence_transformers", "name": str(folder)}, "text", model.encode


def vision_model(folder, pooling):
    model = transformers.ViTModel(transformers.ViTConfig(**ENCODER, image_size=32)).eval()
    processor = transformers.ViTImageProcessor(size={"height": 32, "width": 32})
    model.save_pretrained(folder)
    processor.save_pretrained(folder)

    def usage(image):
        return POOLINGS[pooling](model(**processor(Image.fromarray(image), return_tensors="pt")))

    return {"backend": "transformers", "name": str(folder), "pooling": pooling}, "image", usage


def timm_model(folder):
    model = timm.create_model("test_vit", num_classes=0).eval()
    torch.save(model.state_dict(), path := folder / "weights.pt")
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    settings = {"backend": "timm", "name": "test_vit", "pretrained": str(path)}
    return settings, "image", lambda image: model(transform(Image.fromarray(image))[None])[0]


def open_clip_model(folder, kind):
    config = {
        "embed_dim": 16,
        "vision_cfg": {"image_size": 32, "layers": 2, "width": 64, "patch_size": 16},
        "text_cfg": {"context_length": 16, "width": 16, "heads": 2, "layers": 1},
    }
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))
    torch.save(open_clip.CLIP(**config).state_dict(), folder / "open_clip_pytorch_model.bin")
    model, _, transform = open_clip.create_model_and_transforms(name := f"local-dir:{folder}")
    usages = {
        "image": lambda image: model.eval().encode_image(transform(Image.fromarray(image))[None])[
            0
        ],
        "text": lambda text: model.eval().encode_text(open_clip.get_tokenizer(name)([text]))[0],
    }
    return {"backend": "open_clip", "name": name}, kind, usages[kind]


def sound_model(folder, family):
    if family == "Whisper":
        sizes = {"encoder_layers": 1, "decoder_layers": 1, "vocab_size": 9, "pad_token_id": 0}
        model = transformers.WhisperModel(transformers.WhisperConfig(d_model=24, **sizes))
    else:
        # 16 channels a group, where real models have 48 or more. With 8 or fewer, torch's bfloat16
        # convolution is wrong on Intel's AMX.
        sizes = {"conv_dim": [16] * 7, "num_conv_pos_embedding_groups": 2}
        config = transformers.Wav2Vec2Config(**ENCODER, **sizes)
        model = transformers.Wav2Vec2Model(config)
    extractor = getattr(transformers, f"{family}FeatureExtractor")()
    model.eval().save_pretrained(folder)
    extractor.save_pretrained(folder)
    tower = model.encoder if family == "Whisper" else model

    def usage(sound):
        states = tower(**extractor(sound, sampling_rate=16000, return_tensors="pt"))
        return states.last_hidden_state[0, : len(sound) // 320].mean(0)

    return {"backend": "transformers", "name": str(folder)}, "sound", usage


CASES = {
    **{f"Bert {each}": partial(text_model, family="Bert", pooling=each) for each in POOLINGS},
    **{
        f"GPT2 {each}": partial(text_model, family="GPT2", pooling=each)
        for each in ("mean", "last")
    },
    **{each: partial(text_model, family=each, pooling="mean") for each in ("Roberta", "XLNet")},
    **{
        f"sentences, {each}": partial(sentence_model, kind=each)
        for each in ("half", "decoder", "chat", "static", "router")
    },
    **{f"ViT {each}": partial(vision_model, pooling=each) for each in ("mean", "cls", "pooler")},
    **{f"open_clip {each}": partial(open_clip_model, kind=each) for each in ("image", "text")},
    **{each: partial(sound_model, family=each) for each in ("Whisper", "Wav2Vec2")},
    "timm": timm_model,
}
# About ten times each type's rounding error. Attention can magnify it that much.
TOLERANCES = {"float32": 1e-4, "float16": 1e-2, "bfloat16": 8e-2}


def error(ours, theirs):
    theirs = np.array([*map(np.asarray, theirs)])
    return (np.linalg.norm(ours - theirs, axis=1) / np.linalg.norm(theirs, axis=1)).max()


def as_file(sound):
    soundfile.write(file := io.BytesIO(), sound, 16000, format="WAV", subtype="FLOAT")
    return file.getvalue()


def encoded(settings, kind, items, batch_sizes=(4,), **options):
    backend, weights = BACKENDS[settings["backend"]][kind], locate_weights(settings)
    with open_encoder(backend, weights, Options(**options)) as encoder:
        read, rows = (lambda some: [items[row] for row in some]), range(len(items))
        return [encode_rows(encoder, read, rows, size) for size in batch_sizes]


@pytest.fixture
def folder(tmp_path):
    torch.manual_seed(0)
    (tmp_path / "model").mkdir()
    with torch.no_grad():
        yield tmp_path / "model"


@pytest.mark.parametrize("case", CASES)
def test_the_contract(case, folder):
    settings, kind, usage = CASES[case](folder)
    items = {"text": TEXTS, "image": IMAGES, "sound": SOUNDS}[kind]
    expected = [*map(usage, items)]
    items = [*map(as_file, items)] if kind == "sound" else items
    for precision, tolerance in TOLERANCES.items():
        for found in encoded(settings, kind, items, (1, 4), precision=precision):
            assert error(found[FINAL], expected) < tolerance, precision

    digests = [weights_digest(locate_weights(settings))]
    for path in filter(lambda path: path.is_file(), folder.rglob("*")):
        path.write_bytes(path.read_bytes() + b"\n")
        digests.append(weights_digest(locate_weights(settings)))
    assert len(set(digests)) == len(digests) > 1
    (folder / "README.md").write_text("Notes change no vector.")
    assert weights_digest(locate_weights(settings)) == digests[-1]


@pytest.mark.parametrize(
    ("family", "pooling"), [("Bert", "cls"), ("XLNet", "mean"), ("GPT2", "last")]
)
def test_a_layer_is_the_mean_of_its_tokens_unless_the_pooling_is_last(folder, family, pooling):
    model, tokenizer = saved_text_model(folder, family)
    settings = {"backend": "transformers", "name": str(folder), "pooling": pooling}
    outputs = (model(**tokenizer(x, return_tensors="pt"), output_hidden_states=True) for x in TEXTS)
    states = [output.hidden_states[1][0] for output in outputs]
    expected = [each[-1] if pooling == "last" else each.mean(0) for each in states]
    assert error(encoded(settings, "text", TEXTS, layers=(1,))[0][1], expected) < 1e-4


def test_a_decoder_has_no_class_token(folder):
    with pytest.raises(ValueError, match="only the first word"):
        encoded(text_model(folder, "GPT2", "cls")[0], "text", TEXTS)


def test_roberta_is_cut_to_the_positions_that_it_can_use(folder):
    settings, _, usage = text_model(folder, "Roberta", "mean")
    (found,) = encoded(settings, "text", ["cup " * 10, "cup " * 11])
    assert found[CUT_SHORT].ravel().tolist() == [0, 1]
    assert error(found[FINAL], [usage("cup " * 10)] * 2) < 1e-4


def test_texts_that_do_not_fit_are_tried_in_smaller_batches(folder):
    settings, _, usage = text_model(folder, "Bert", "mean")

    def small_card(module, inputs):
        if isinstance(module, torch.nn.Linear) and len(inputs[0]) > 1:
            raise torch.OutOfMemoryError

    with torch.nn.modules.module.register_module_forward_pre_hook(small_card):
        assert error(encoded(settings, "text", TEXTS)[0][FINAL], [*map(usage, TEXTS)]) < 1e-4


@pytest.mark.parametrize(
    ("card", "built", "runs"),
    [
        ((8, 9), "sm_86", True),
        ((12, 0), "sm_90", False),
        ((12, 0), "compute_90", True),
        ((8, 0), "sm_86", False),
    ],
)
def test_a_card_needs_a_kernel_that_it_can_run(monkeypatch, card, built, runs):
    properties = SimpleNamespace(major=card[0], minor=card[1], name="card")
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: properties)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", built])
    assert (devices.why_unusable("cuda:0") is None) == runs


@pytest.mark.parametrize("cuda", ["12.6", "13.0", "13.2"])
def test_binaries_run_on_the_cards_that_torch_says(monkeypatch, cuda):
    monkeypatch.setattr(torch.version, "cuda", cuda)
    for card, built in product(torch.cuda.DEVICE_REQUIREMENT, repeat=2):
        properties = SimpleNamespace(major=card // 10, minor=card % 10, name="card")
        monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _, found=properties: found)
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda built=built: [f"sm_{built}"])
        runs = torch.cuda._code_compatible_with_device(card, built)
        assert (devices.why_unusable("cuda:0") is None) == runs, (card, built)


def test_auto_falls_back_if_a_deferred_call_fails(monkeypatch):
    def properties(_):
        raise torch.cuda.DeferredCudaCallError("CUDA call failed lazily at initialization")

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_device_properties", properties)
    assert devices.usable("auto") == ["cpu"]


def test_every_model_of_the_config_is_one_that_its_library_publishes():
    for model in yaml.safe_load((ROOT / "config/config.yaml").read_text())["models"].values():
        if model["backend"] == "timm":
            assert timm.get_pretrained_cfg(model["name"]).has_weights
        elif model["backend"] == "open_clip" and model["pretrained"] != "random":
            published = open_clip.get_pretrained_cfg(model["name"], model["pretrained"])
            assert published.get("quick_gelu", False) == model["name"].endswith("quickgelu")
            assert published["hf_hub"]


def test_an_incomplete_cached_model_is_completed_at_its_own_revision(folder, monkeypatch):
    asked = []

    def download(_name, revision, local_files_only=False, **_):
        if not local_files_only:
            asked.append(revision)
            saved_text_model(folder, "Bert")
        return folder

    monkeypatch.setattr(hub, "snapshot_download", download)
    assert hub.model_files("lab/model") == hub.model_files("lab/model")
    assert asked == [folder.name]


@pytest.mark.parametrize(
    ("backend", "facts", "good", "bad", "adopted"),
    [
        ("log_mel", Facts(), b"RIFF", b"ID3", 499),
        ("bag_of_words", Facts(), "cup", "काला", 499),
        ("sentence_transformers", Facts(once_wrong=True), "cup", "hat", 0),
    ],
)
def test_one_bad_vector_in_500_is_never_adopted(tmp_path, backend, facts, good, bad, adopted):
    store, digests = Store(tmp_path), [row.to_bytes(2) * 16 for row in range(1, 501)]
    items = dict.fromkeys(digests, good) | {digests[7]: bad}
    before = dict.fromkeys(["recipe", "weights_digest", "precision", "resize", "backend_code"], "x")
    before |= {"backend": backend, "versions": {}}
    now, stored = before | {"edition": adoption.EDITION}, np.ones((500, 4), np.float32)
    stored[7] = -1
    adoption.record_encoder(store, before, FINAL, {})
    Shards(store, adoption.key_of(before, FINAL)).add(digests, stored, "cpu")
    shards = Shards(store, adoption.key_of(now, FINAL))
    adoption.adopt(
        store,
        now,
        {FINAL: shards},
        digests,
        lambda some: [(1, 1)] * len(some),
        lambda some: {FINAL: np.ones((len(some), 4), np.float32)},
        "cpu",
        doubtful=lambda some: {
            each for each in some if adoption.was_at_risk(backend, facts, items[each])
        },
    )
    missing = shards.missing(digests)
    assert digests[7] in missing
    assert len(missing) == 500 - adopted
