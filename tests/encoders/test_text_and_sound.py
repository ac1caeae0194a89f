"""Sentences and sounds: each backend against its library's documented usage, and the workflow."""

import io
import json
from itertools import product

import numpy as np
import open_clip
import pandas as pd
import pytest
import soundfile
import soxr
import torch
import transformers
from huggingface_hub.utils import filter_repo_objects
from sentence_transformers import SentenceTransformer

from composcope import AuditWarning, audit, embed
from composcope.core.probe import unit_rows
from composcope.data.source import read_source
from composcope.encoders.contract import CUT_SHORT, FINAL, Options
from composcope.encoders.running import encode_rows, locate_weights, open_encoder
from composcope.io.archive import open_embeddings
from composcope.io.sounds import decode_sound
from composcope.registry.datasets import BACKENDS, KINDS
from workflows import Project

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
TEXTS = ["a red cube", "Is the <b>small</b> cat, by any chance, asleep?", "très " * 700, "no"]
CUT = [0, 0, 1, 0]


def encoded(settings, kind, items, batch_size=4, layers=()):
    weights, options = locate_weights(settings), Options(layers=layers)
    with open_encoder(BACKENDS[settings["backend"]][kind], weights, options) as encoder:
        return encode_rows(
            encoder, lambda rows: [items[row] for row in rows], range(len(items)), batch_size
        )


def assert_alike(ours, theirs, least=0.9999):
    assert (unit_rows(ours) * unit_rows(np.asarray(theirs, float))).sum(axis=1).min() > least


@pytest.fixture(scope="module")
def minilm():
    return SentenceTransformer(MINILM, device="cpu")


@pytest.mark.parametrize("arguments", [{}, {"prompt": "query: "}])
def test_sentence_transformers(minilm, arguments):
    settings = {"backend": "sentence_transformers", "name": MINILM, "arguments": arguments}
    found = encoded(settings, "text", TEXTS)
    assert_alike(found[FINAL], [minilm.encode(text, **arguments) for text in TEXTS])
    assert found[CUT_SHORT].ravel().tolist() == CUT


@torch.no_grad()
def test_distilgpt2_gives_the_last_token_of_each_layer():
    name = "distilbert/distilgpt2"
    texts = [*TEXTS[:2], "no"]
    found = encoded(
        {"backend": "transformers", "name": name, "pooling": "last"}, "text", texts, layers=(2,)
    )
    model = transformers.AutoModel.from_pretrained(name)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    inputs = (tokenizer(text, return_tensors="pt") for text in texts)
    states = [model(**each, output_hidden_states=True).hidden_states for each in inputs]
    assert_alike(found[FINAL], [each[-1][0, -1] for each in states])
    assert_alike(found[2], [each[2][0, -1] for each in states])


def test_a_bag_of_words_reads_other_scripts():
    texts = ["काला कप", "किला कप", "红色的杯子", "子杯的色红", "a red cup", "cup, a red"]
    vectors = encoded({"backend": "bag_of_words"}, "text", texts)[FINAL]
    assert (vectors[::2] == vectors[1::2]).all(axis=1).tolist() == [False, True, True]


@torch.no_grad()
def test_the_text_tower_of_open_clip():
    settings = {"backend": "open_clip", "name": "ViT-S-32-alt", "pretrained": "random"}
    found = encoded(settings, "text", TEXTS, layers=(1,))
    torch.manual_seed(0)
    model, tokenizer = (
        open_clip.create_model("ViT-S-32-alt").eval(),
        open_clip.get_tokenizer("ViT-S-32-alt"),
    )
    assert_alike(found[FINAL], [model.encode_text(tokenizer([text]))[0] for text in TEXTS])
    assert_alike(found[1], encoded(settings, "text", TEXTS, 1, layers=(1,))[1])
    assert found[CUT_SHORT].ravel().tolist() == CUT


@torch.no_grad()
@pytest.mark.parametrize("family", ["CLIP", "Siglip"])
def test_the_text_towers_of_transformers(tmp_path, minilm, family):
    small = {
        "hidden_size": 16,
        "intermediate_size": 16,
        "num_attention_heads": 2,
        "num_hidden_layers": 2,
    }
    text = small | {"vocab_size": 30522, "eos_token_id": 102, "max_position_embeddings": 64}
    config = getattr(transformers, f"{family}Config")(text_config=text, vision_config=small)
    model = getattr(transformers, f"{family}Model")(config).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(MINILM, model_input_names=["input_ids"])
    for part in (model, tokenizer, transformers.CLIPImageProcessor()):
        part.save_pretrained(tmp_path)
    found = encoded({"backend": "transformers", "name": str(tmp_path)}, "text", TEXTS)
    options = {"padding": "max_length" if family == "Siglip" else False, "max_length": 64}
    inputs = (tokenizer(each, truncation=True, return_tensors="pt", **options) for each in TEXTS)
    assert_alike(
        found[FINAL], [model.get_text_features(**each).pooler_output[0] for each in inputs]
    )
    assert found[CUT_SHORT].ravel().tolist() == CUT


def vowel(pitch, formants, seconds=0.6):
    """Harmonics of the pitch, which are loud near the formants."""
    time, harmonics = np.arange(int(seconds * 16000)) / 16000, np.arange(pitch, 3500, pitch)
    loudness = sum(1 / (1 + ((harmonics - each) / 90) ** 2) for each in formants)
    samples = loudness @ np.sin(2 * np.pi * np.outer(harmonics, time)) * np.hanning(len(time))
    return (0.5 * samples / np.abs(samples).max()).astype(np.float32)


VOWELS = {"a": (730, 1090), "i": (270, 2290), "u": (300, 870)}


def as_file(samples, rate=16000, **options):
    soundfile.write(file := io.BytesIO(), samples, rate, **{"format": "WAV"} | options)
    return file.getvalue()


@torch.no_grad()
def test_whisper_pools_over_real_frames_only():
    name = "openai/whisper-tiny"
    sounds = [vowel(120, VOWELS["a"], 0.5), vowel(200, VOWELS["i"], 1.3)]
    files = [as_file(each, subtype="FLOAT") for each in sounds]
    found = encoded({"backend": "transformers", "name": name}, "sound", files)
    model = transformers.AutoModel.from_pretrained(name).eval().encoder
    extractor = transformers.AutoFeatureExtractor.from_pretrained(name)
    inputs = (extractor(each, sampling_rate=16000, return_tensors="pt") for each in sounds)
    states = [model(**each).last_hidden_state[0] for each in inputs]
    # It gives 50 frames a second.
    assert_alike(found[FINAL], [states[0][:25].mean(0), states[1][:65].mean(0)])


def test_copies_of_a_sound_in_other_formats_stay_nearest_to_it():
    sounds = [vowel(120, formants) for formants in VOWELS.values()]
    first, fast = sounds[0], soxr.resample(sounds[0], 16000, 44100)
    lossless = [
        as_file(np.c_[first, first]),
        as_file(fast, 44100),
        as_file(first, subtype="PCM_24"),
        as_file(first, format="FLAC"),
    ]
    lossy = [as_file(soxr.resample(first, 16000, 8000), 8000)]
    lossy += [as_file(fast, 44100, format=name) for name in ("OGG", "MP3")]
    files = [*map(as_file, sounds), *lossless, *lossy]
    vectors = encoded({"backend": "log_mel"}, "sound", files)[FINAL]
    assert_alike(vectors[3:7], vectors[[0] * 4], 0.999)
    assert not np.linalg.norm(vectors[3:, None] - vectors[:3], axis=2).argmin(axis=1).any()


@pytest.mark.parametrize(
    ("kind", "subtype"),
    [
        *(("WAV", each) for each in ("PCM_U8", "PCM_16", "PCM_24", "FLOAT", "ULAW")),
        ("FLAC", None),
        ("AIFF", None),
        ("OGG", None),
        ("MP3", None),
    ],
)
def test_clean_files_are_decoded_as_libsndfile_decodes_them(kind, subtype):
    data = as_file(
        np.c_[vowel(120, VOWELS["a"]), vowel(150, VOWELS["i"])], format=kind, subtype=subtype
    )
    expected = soundfile.read(io.BytesIO(data), dtype="float32")[0].mean(axis=1)
    assert decode_sound(data) == pytest.approx(expected, abs=1e-5)


def test_sounds_without_a_stated_length_are_read_to_their_end():
    samples = np.r_[np.random.default_rng(0).normal(0, 0.1, 4000), vowel(120, VOWELS["a"], 3)]
    mp3 = as_file(samples, format="MP3", bitrate_mode="VARIABLE", compression_level=0.3)
    flac = bytearray(as_file(samples, format="FLAC"))
    flac[22:26] = bytes(4)
    for data in (mp3.replace(b"Xing", b"\0" * 4), bytes(flac)):
        assert len(decode_sound(data)) == pytest.approx(len(samples), rel=0.05)


def test_tags_and_bytes_after_the_last_frame_change_no_sample():
    wav, mp3 = (as_file(vowel(120, VOWELS["a"]), format=kind) for kind in ("WAV", "MP3"))
    artist = "© Café".encode("cp1252").ljust(8, b"\0")
    body = wav[8:] + b"LIST\x14\0\0\0INFOIART\x08\0\0\0" + artist
    tagged = b"RIFF" + len(body).to_bytes(4, "little") + body
    assert np.array_equal(decode_sound(tagged), decode_sound(wav))
    for tail in (b"TAG" + artist.ljust(125, b"\0"), bytes(3000), b"APETAGEX" + b"x" * 600):
        # After a long tail, FFmpeg keeps the encoder's padding, which is under two frames long.
        clean, found = decode_sound(mp3), decode_sound(mp3 + tail)
        assert found[: len(clean)] == pytest.approx(clean, abs=1e-6)
        assert len(found) - len(clean) < 2 * 576


def test_a_dense_modules_weights_do_not_pass_for_the_main_ones(tmp_path, monkeypatch):
    kinds = {"": "Transformer", "2_Dense": "Dense"}
    modules = [{"path": path, "type": f"models.{kind}"} for path, kind in kinds.items()]
    files = {"modules.json": json.dumps(modules), "pytorch_model.bin": "main"}
    files["2_Dense/pytorch_model.bin"] = "dense"

    def download(_name, ignore_patterns, local_files_only=False, **_):
        if local_files_only:
            raise OSError
        for name in filter_repo_objects(files, ignore_patterns=ignore_patterns):
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(files[name])
        return tmp_path

    monkeypatch.setattr("composcope.encoders.hub.snapshot_download", download)
    weights = locate_weights({"backend": "sentence_transformers", "name": "lab/model"})
    assert tmp_path / "pytorch_model.bin" in weights.files


def test_embed_takes_a_sentence_transformer(minilm):
    with pytest.warns(AuditWarning, match="1 of 4 sentences are too long"):
        vectors, labels = embed(minilm, pd.Series(TEXTS))
    assert_alike(vectors, minilm.encode(TEXTS))
    assert labels.shape == (4, 0)
    with pytest.raises(ValueError, match="no text in row 1"):
        embed(minilm, ["a", " "])


@pytest.mark.slow
def test_on_captions_a_bag_of_words_cannot_bind_and_minilm_can(minilm):
    source, settings = read_source({"kind": "captions"}), KINDS["captions"].defaults
    texts = [*source.images(np.arange(4000))]
    assert len(set(texts)) == 4000
    bag = encoded({"backend": "bag_of_words"}, "text", texts, 500)[FINAL]
    for vectors, known in ((bag, 0), (embed(minilm, texts).embeddings, 1)):
        result = audit(vectors, source.labels, **settings)
        assert result.value("binding") == pytest.approx(known, abs=0.05)


def test_hugging_face_sets_of_texts_and_of_sounds(tmp_path):
    table = pd.DataFrame({"a": [*"xxyy"], "b": [*"pqpq"], "line": [*"1234"]})
    files = [as_file(vowel(pitch, VOWELS["a"])) for pitch in (100, 120, 140, 160)]
    table.assign(audio=[{"bytes": each, "path": None} for each in files]).to_parquet(
        tmp_path / "t.parquet"
    )
    settings = {"kind": "huggingface", "path": str(tmp_path)}
    assert [*read_source(settings | {"text_column": "line"}).images(np.arange(4))] == [*"1234"]
    assert [*read_source(settings | {"audio_column": "audio"}).images(np.arange(4))] == files


@pytest.mark.workflow
def test_sentences_and_sounds_in_one_run(tmp_path):
    cells = [*product(["red", "blue", "pink"], ["cup", "hat", "<i>"], range(4))]
    lines = pd.DataFrame(cells, columns=["colour", "thing", "take"])
    lines["line"] = [f'<script>a "{a}", {b}; {"very " * 300 * (n == 3)}{n}' for a, b, n in cells]
    lines.to_csv(tmp_path / "lines.csv", index=False)
    for (name, formants), pitch, take in product(VOWELS.items(), (100, 150, 200), range(3)):
        (tmp_path / "sounds" / name).mkdir(parents=True, exist_ok=True)
        data = as_file(vowel(pitch + take, formants), format="FLAC")
        (tmp_path / f"sounds/{name}/{pitch}_{take}.flac").write_bytes(data)
    datasets = {
        "lines": {"kind": "table", "labels": "lines.csv", "text_column": "line"}
        | {"concepts": ["colour", "thing"]},
        "vowels": {"kind": "folder", "path": "sounds", "pattern": "{vowel}/{pitch}_*.flac"},
    }
    run = {"datasets": [*datasets], "models": ["minilm", "log-mel", "pixels"]}
    project = Project(tmp_path, run=run, datasets=datasets)
    output = project.run().output
    assert "9 of 36 sentences are too long" in output and "cannot read them: 'log-mel'" in output
    with open_embeddings(tmp_path / "results/embeddings/vowels/log-mel.h5") as file:
        assert file.vectors.shape == (27, 320)
    page = (tmp_path / "results/report.html").read_text()
    assert "36 sentences" in page and "27 sounds" in page and "&lt;script&gt;a" in page
    assert "<script>a" not in page and " images" not in page

    (tmp_path / "sounds/a/100_0.flac").write_bytes(data[:30])
    lines.assign(line=lines["line"].where(lines.index != 5)).to_csv(
        tmp_path / "lines.csv", index=False
    )
    output = project.run("--keep-going", succeed=False).output
    assert "a/100_0.flac: damaged" in output and "empty in row 7" in output
    project.change(run={"models": ["pixels"]})
    assert "Nothing is left to run" in project.run(succeed=False).output
