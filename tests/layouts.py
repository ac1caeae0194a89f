"""Small data sets in the layouts that users have on disk. Each image's colour is 50 × its codes."""

import hashlib
import json
from itertools import product

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from PIL import Image

from publishers import as_bytes

PARTS = ["train", "val", "test"]
ATTRIBUTES, OBJECTS = ["Faux.Fur", "old", "wet"], ["Boots.Ankle", "car", "dog"]
# Two concepts of two values, in each part of the split, three times over.
CODES = [*product(range(2), range(2), range(3))] * 3


def picture(codes, path=None):
    image = Image.new("RGB", (8, 8), tuple(50 * code for code in codes))
    data = as_bytes(lambda file: image.save(file, "JPEG", quality=95))
    if path:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
    return data


def cards(folder):
    """The repository's folder, and the checksum of its content. Each number has two boards."""
    top, lines = folder / "set-game-0123abc", []
    for number, board, *codes in product([1, 2, 3], range(2), range(2), range(2), range(2)):
        colour, shading, shape = (
            values[code]
            for values, code in zip(
                (["green", "red"], ["empty", "solid"], ["diamond", "oval"]), codes, strict=True
            )
        )
        file = f"2017031{board}_133146_{number}_{4 * codes[0] + 2 * codes[1] + codes[2]}.jpg"
        name = f"{number}-{colour}-{shading}-{shape}{'s' * (number > 1)}/{file}"
        data = picture(codes, top / "data/train-v2/labelled" / name)
        lines.append((name, f"{hashlib.sha256(data).hexdigest()}  {name}\n"))
    picture([0, 0, 0], top / "data/train-v2/raw/20170310_133146_1.jpg")
    return top, hashlib.sha256("".join(line for _, line in sorted(lines)).encode()).hexdigest()


def czsl(folder, zipped=True, space=" "):
    records = [
        {"image": "NA car/0.jpg", "attr": "NA", "obj": "car", "set": "train"},
        {"image": "old car/unused.jpg", "attr": "old", "obj": "car", "set": "NA"},
    ]
    for first, second, number in product(range(3), range(3), range(6)):
        attr, obj = ATTRIBUTES[first], OBJECTS[second]
        part = 2 if (first, second) == (0, 0) else number % 3
        picture([first, second, part], folder / f"images/{attr}{space}{obj}/{number}.jpg")
        own = {"attr": attr, "obj": obj, "set": ["train", "val", "held out"][part]}
        records.append({"image": f"{attr} {obj}/{number}.jpg", **own})
    path = folder / "metadata_compositional-split-natural.t7"
    torch.save(records, path, _use_new_zipfile_serialization=zipped)
    pairs = [" ".join(pair) for pair in product(ATTRIBUTES, OBJECTS)][:-1]
    (folder / "compositional-split-natural").mkdir()
    for part, own in zip(PARTS, (pairs[1:], pairs[1:], pairs), strict=True):
        (folder / f"compositional-split-natural/{part}_pairs.txt").write_text("\n".join(own))


def waterbirds(folder):
    lines = ["img_id,img_filename,y,split,place,place_filename"]
    for number, (bird, place, part) in enumerate(CODES, start=1):
        name = f"00{bird}.Some_Bird/Some_Bird_{number}.jpg"
        picture([bird, place, part], folder / name)
        lines.append(f"{number},{name},{bird},{part},{place},/o/ocean/{number:08}.jpg")
    (folder / "metadata.csv").write_text("\n".join(lines))


def celeba(folder):
    names = ["5_o_Clock_Shadow", "Blond_Hair", "Male", *(f"Other_{each}" for each in range(37))]
    attributes, partition = [str(len(CODES)), " ".join(names) + " "], []
    for number, (blond, male, part) in enumerate(CODES, start=1):
        picture([blond, male, part], folder / f"Img/img_align_celeba/{number:06}.jpg")
        flags = [number % 2, blond, male, *(number >> each % 5 & 1 for each in range(37))]
        attributes.append(f"{number:06}.jpg " + " ".join(f"{2 * flag - 1:2}" for flag in flags))
        partition.append(f"{number:06}.jpg {part}")
    for name, lines in (
        ("Anno/list_attr_celeba", attributes),
        ("Eval/list_eval_partition", partition),
    ):
        (folder / name).parent.mkdir()
        (folder / f"{name}.txt").write_bytes("\r\n".join([*lines, ""]).encode())


def huggingface(folder, form="files"):
    """`form` is "files" for Parquet files with images, or the suffix of an image folder's table."""
    classes = {"colour": ["red", "blue"], "thing": ["cup", "hat"]}
    features = {name: {"names": names, "_type": "ClassLabel"} for name, names in classes.items()}
    described = {"huggingface": json.dumps({"info": {"features": features}})}
    for part, name in enumerate(["train", "validation", "test"]):
        codes = [each for each in CODES if each[2] == part]
        table = pd.DataFrame(codes).iloc[:, :2].set_axis(list(classes), axis=1)
        table["caption"] = [f"{name} photo {row}" for row in table.index]
        if form == "files":
            table.insert(0, "image", [{"bytes": picture(each), "path": None} for each in codes])
            path = folder / f"data/{name}-00000-of-00001.parquet"
            path.parent.mkdir(parents=True, exist_ok=True)
        else:
            table["file_name"] = [f"{row}.jpg" for row in table.index]
            for file, each in zip(table["file_name"], codes, strict=True):
                picture(each, folder / name / file)
            path = folder / name / f"metadata.{form}"
        named = table.assign(**{key: table[key].map(classes[key].__getitem__) for key in classes})
        if form == "csv":
            named.to_csv(path, index=False)
        elif form == "jsonl":
            named.to_json(path, orient="records", lines=True)
        else:
            pq.write_table(pa.Table.from_pandas(table).replace_schema_metadata(described), path)
