"""Each kind of data set: its reader, keys, publisher and prompts; and which models read it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from .settings import DatasetSettings, Prompts


@dataclass(frozen=True)
class Publication:
    """With `members`, `url` is the folder that holds them. `size` is in bytes, and rounded.

    `local` has the patterns that a copy in a local folder is looked for by, if not the url's name.
    With `by_content`, `sha256` is that of the reader's `content_sha256`, and not of a file.
    """

    title: str
    licence: str
    url: str
    size: int
    sha256: str | None = None
    members: tuple[str, ...] = ()
    local: tuple[str, ...] = ()
    by_content: bool = False

    @property
    def file_sha256(self) -> str | None:
        return None if self.by_content or not self.sha256 else self.sha256.lower()

    @property
    def urls(self) -> list[str]:
        return [f"{self.url.rstrip('/')}/{member}" for member in self.members] or [self.url]


@dataclass(frozen=True)
class Kind:
    """`read` returns a `Source`, from the files of a `publication` or else from the settings.

    `keys` and `required` are the config keys that not every kind has. `defaults` are settings that
    apply unless the config has others.
    """

    read: str
    keys: tuple[str, ...] = ()
    required: tuple[str, ...] = ()
    publication: Publication | None = None
    prompts: dict[str, Prompts] = field(default_factory=dict)
    defaults: DatasetSettings = field(default_factory=DatasetSettings)
    items: str = "image"


def _says(template: str, *scale: str, words: dict[str, str] | None = None) -> Prompts:
    return {"templates": [template], "scale": scale, "words": words or {}}


_HUB = "https://huggingface.co/datasets"
_SIZE = _says("a {} shape", "tiny", "small", "medium-sized", "large", "huge")
_TURNED = "a shape rotated by {} degrees"
_FLAT_SHAPES = {
    "colour": _says("a {} shape"),
    "shape": _says("a {}"),
    "x": _says(
        "a shape {}",
        "on the far left",
        "on the left",
        "in the middle",
        "on the right",
        "on the far right",
    ),
    "y": _says(
        "a shape {}",
        "at the very top",
        "near the top",
        "in the middle",
        "near the bottom",
        "at the very bottom",
    ),
}
_HUES = {
    str(step / 10): hue
    for step, hue in enumerate(
        [
            "red",
            "orange",
            "yellow-green",
            "green",
            "mint green",
            "cyan",
            "blue",
            "indigo",
            "purple",
            "pink",
        ]
    )
}

KINDS = {
    "sprites": Kind(
        "data.generated:read_sprites",
        keys=("grid", "resolution"),
        prompts=_FLAT_SHAPES | {"size": _SIZE, "orientation": _says(_TURNED)},
    ),
    "scenes": Kind(
        "data.generated:read_scenes",
        keys=("grid", "resolution", "images_each"),
        defaults={
            "objects": {"colour": ["colour_1", "colour_2"], "shape": ["shape_1", "shape_2"]},
            "caption": "a {colour_1} {shape_1} and a {colour_2} {shape_2}",
        },
    ),
    "phrases": Kind("data.generated:read_phrases", items="text"),
    "captions": Kind(
        "data.generated:read_captions",
        defaults={
            "objects": {"adjective": ["adjective_1", "adjective_2"], "noun": ["noun_1", "noun_2"]},
            "ordered": True,
        },
        items="text",
    ),
    "digits": Kind(
        "data.generated:read_digits",
        keys=("images_each",),
        prompts={
            "digit": _says("the handwritten digit {}"),
            "ink": _says("a digit in {} ink"),
            "background": _says("a digit on a {} background"),
            "rotation": _says(
                "a digit tilted {}", "far right", "a little right", "a little left", "far left"
            ),
        },
    ),
    "cards": Kind(
        "data.published:read_cards",
        keys=("url", "path", "sha256"),
        publication=Publication(
            "SET cards",
            "Apache-2.0. Photographed and labelled by Tom White; SET is a trademark of its owner",
            "https://github.com/tomwhite/set-game/archive/"
            "bd047ece2f07e483f39fa41ba1170d9afd9a768c.tar.gz",
            135_000_000,
            "a4faab8bd451f26b2187b5243e7844a7d4ee6620fbc3841cfb307ea235efea71",
            local=("data/train-v2/labelled", "*.tar.gz"),
            by_content=True,
        ),
        prompts={
            "number": _says(
                "a photo of a card with {}",
                words={"1": "one shape", "2": "two shapes", "3": "three shapes"},
            ),
            "colour": _says("a photo of a card with {} shapes"),
            "shading": _says("a photo of a card with {} shapes", words={"empty": "outlined"}),
            "shape": _says("a photo of a card with {} shapes"),
        },
    ),
    "dsprites": Kind(
        "data.published:read_dsprites",
        keys=("url", "path", "sha256"),
        publication=Publication(
            "dSprites",
            "Apache-2.0",
            "https://raw.githubusercontent.com/google-deepmind/dsprites-dataset/"
            "fa310c66517cfc1939d77fe17c725154efc97127/"
            "dsprites_ndarray_co1sh3sc6or40x32y32_64x64.npz",
            27_000_000,
            "857dc001287e8efa226e0025fac6b29e5745c621b380b0d3363e4e33f4e28fa2",
        ),
        prompts={
            **_FLAT_SHAPES,
            "scale": _SIZE,
            "orientation": _says(
                _TURNED, words={str(step): f"{step * 360 / 39:.0f}" for step in range(40)}
            ),
        },
    ),
    "mpi3d": Kind(
        "data.published:read_mpi3d",
        keys=("url", "path", "sha256", "variant"),
        publication=Publication(
            "MPI3D",
            "CC BY 4.0",
            f"{_HUB}/waleedgondal/mpi3d/resolve/main/mpi3d_{{variant}}.npz",
            12_750_000_000,
            local=("mpi3d_{variant}.npz", "{variant}.npz"),
        ),
        prompts={
            "colour": _says("a robot arm holding a {} object"),
            "shape": _says("a robot arm holding a {}", words={"hexagonal": "hexagonal prism"}),
            "size": _says("a robot arm holding a {} object"),
            "camera": _says("a robot arm seen from the {}"),
            "background": _says("a robot arm with a {} background"),
            "horizontal": _says("a robot arm at horizontal position {}"),
            "vertical": _says("a robot arm at vertical position {}"),
        },
    ),
    "pug-animals": Kind(
        "data.published:read_pug",
        keys=("url", "path"),
        publication=Publication(
            "PUG: Animals",
            "CC BY-NC 4.0, and not for training generative models",
            f"{_HUB}/facebook/PUG_Animals/resolve/988171e043e2be18e85214f188ba2e9a47fa99f1/data",
            84_600_000_000,
            members=tuple(f"train-{index:05d}-of-00165.parquet" for index in range(165)),
            local=("labels_pug_animal.csv", "*.parquet"),
        ),
        prompts={
            "world_name": _says("a photo of an animal in the {}"),
            "character_scale": _says("a photo of a {} animal", "small", "medium-sized", "large"),
            "character_texture": _says("a photo of an animal with a {} texture"),
            "camera_yaw": _says("a photo of an animal turned by {} degrees"),
        },
    ),
    "shapes3d": Kind(
        "data.published:read_shapes3d",
        keys=("url", "path", "sha256"),
        publication=Publication(
            "Shapes3D",
            "Apache-2.0",
            "https://storage.googleapis.com/3d-shapes/3dshapes.h5",
            267_573_662,
            "0a0f6ed98baff276a50f3a081a7434d788da63cb135a98189b2a5b5769be1785",
        ),
        prompts={
            "floor_hue": _says("a room with a {} floor", words=_HUES),
            "wall_hue": _says("a room with a {} wall", words=_HUES),
            "object_hue": _says("a room with a {} object", words=_HUES),
            "shape": _says("a room with a {}"),
            "scale": _SIZE,
            "orientation": _says("a room seen at {} degrees"),
        },
    ),
    "czsl": Kind(
        "data.on_disk:read_czsl",
        required=("path",),
        prompts={"attribute": _says("a photo of something {}")},
    ),
    "waterbirds": Kind(
        "data.on_disk:read_waterbirds",
        required=("path",),
        prompts={"place": _says("a photo of a bird on {}")},
    ),
    "celeba": Kind("data.on_disk:read_celeba", required=("path",)),
    "huggingface": Kind(
        "data.huggingface:read",
        keys=("subset", "image_column", "text_column", "audio_column"),
        required=("path",),
    ),
    "table": Kind(
        "data.own:read_items",
        keys=("path", "image_column", "text_column", "audio_column", "encoding"),
        required=("labels",),
    ),
    "folder": Kind("data.own:read_folder", required=("path", "pattern")),
    "embeddings": Kind(
        "data.own:read_labels",
        keys=("labels", "image_column", "encoding", "key", "features", "match"),
        required=("embeddings",),
    ),
}


def publication(settings: DatasetSettings) -> Publication:
    """A kind's publication, with the address and checksum that the settings may give instead."""
    known = KINDS[settings["kind"]].publication
    assert known is not None
    variant = settings.get("variant", "real")
    url = settings.get("url") or known.url.format(variant=variant)
    local = tuple(pattern.format(variant=variant) for pattern in known.local)
    return replace(known, url=url, local=local, sha256=settings.get("sha256", known.sha256))


PLURALS = {"image": "images", "text": "sentences", "sound": "sounds"}
COLUMN_KEYS = {"image": "image_column", "text": "text_column", "sound": "audio_column"}
SOUND_SUFFIXES = (".wav", ".flac", ".ogg", ".opus", ".mp3", ".aif", ".aiff")

# For each backend of the config, the module that encodes each kind of item.
BACKENDS = {
    "open_clip": {"image": "open_clip", "text": "open_clip_text"},
    "timm": {"image": "timm"},
    "transformers": {
        "image": "transformers",
        "text": "transformers_text",
        "sound": "transformers_sound",
    },
    "sentence_transformers": {"text": "sentence_transformers"},
    "pixels": {"image": "pixels"},
    "bag_of_words": {"text": "bag_of_words"},
    "log_mel": {"sound": "log_mel"},
}
NEED_NO_GPU = ("pixels", "bag_of_words", "log_mel")


def items_of(dataset: Mapping[str, Any]) -> str:
    named = [kind for kind, key in COLUMN_KEYS.items() if key in dataset]
    if len(named) > 1:
        raise ValueError(f"A data set takes only one of {', '.join(COLUMN_KEYS.values())}.")
    if dataset.get("pattern", "").lower().endswith(SOUND_SUFFIXES):
        return "sound"
    return named[0] if named else KINDS[dataset.get("kind", "table")].items


def reads(model: Mapping[str, Any]) -> list[str]:
    """As far as the config tells. Only the weights show what a transformers model is for."""
    return [kind for kind in BACKENDS[model["backend"]] if kind in model.get("reads", PLURALS)]


File = TypeVar("File")


def with_keys(
    files: Mapping[str, File], keys: Sequence[str | None]
) -> dict[str, tuple[File, str | None]]:
    """Each file of embeddings with each key of an array in it, by the name of that model."""

    def name_of(file: str, key: str | None) -> str:
        return file if len(keys) == 1 else str(key) if len(files) == 1 else f"{file}/{key}"

    return {name_of(name, key): (file, key) for name, file in files.items() for key in keys}
