"""Small files in each publisher's format, whose pixels encode their labels, and a server."""

import io
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import product

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

PUG = {
    "world_name": ["Arena", "Desert"],
    "character_name": ["Cat", "Goldfish", "Wolf"],
    "character_scale": [0.7, 1.0, 1.3],
    "camera_yaw": [0, 45, 225],
    "character_texture": ["Default", "Sky", "Grass", "Asphalt"],
}


class Bomb:
    def __reduce__(self):
        return (pytest_fail, ())


def pytest_fail():
    raise AssertionError("The metadata was unpickled.")


def as_bytes(write):
    buffer = io.BytesIO()
    write(buffer)
    return buffer.getvalue()


def dsprites():
    """Row i of an image has its one lit pixel at the class of latent i."""
    classes = np.array([*product([0], range(3), [0, 5], range(12), [0, 31], [0, 3])])
    images = np.zeros((len(classes), 64, 64), np.uint8)
    images[np.arange(len(classes))[:, None], np.arange(6), classes] = 1
    arrays = {"imgs": images, "latents_classes": classes, "latents_values": classes * 1.0}
    return as_bytes(lambda file: np.savez_compressed(file, metadata=np.array(Bomb()), **arrays))


def coloured_dsprites(scale=255, dtype=np.uint8, channels_first=False):
    """The first paper's layout. Row i of an image is lit at the class of latent i, in green."""
    classes = np.array([*product(range(4), range(3), [0, 5], [0, 1], [0, 9], [0, 3])])
    images = np.zeros((len(classes), 64, 64, 3), dtype)
    images[np.arange(len(classes))[:, None], np.arange(6), classes, 1] = scale
    if channels_first:
        images = np.ascontiguousarray(np.moveaxis(images, -1, 1))
    arrays = {"imgs": images, "latents_classes": classes, "latents_values": classes * 1.0}
    return as_bytes(lambda file: np.savez_compressed(file, metadata=np.array(Bomb()), **arrays))


def mpi3d(save=np.savez):
    """All 1,036,800 images, 2 × 2 pixels each; their first 7 bytes are their codes."""
    codes = np.indices((6, 6, 2, 3, 3, 40, 40), dtype=np.uint8).reshape(7, -1).T
    images = np.ascontiguousarray(np.pad(codes, [(0, 0), (0, 5)])).reshape(-1, 2, 2, 3)
    return as_bytes(lambda file: save(file, images=images))


def shapes3d():
    """The first 6 bytes of an image are its codes."""
    values = [[0, 0.1], [0, 0.1 * 3], [0, 0.9], [0.75, 1.25], [0, 1, 2, 3], [-30, -25.714286, 30]]
    codes = np.array([*product(*(range(len(each)) for each in values))])
    images = np.zeros((len(codes), 64, 64, 3), np.uint8)
    images.reshape(len(codes), -1)[:, :6] = codes

    def write(buffer):
        with h5py.File(buffer, "w") as file:
            file.create_dataset("images", data=images, chunks=(100, 4, 4, 1), compression="gzip")
            file["labels"] = np.array([*product(*values)], dtype=np.float64)

    return as_bytes(write)


def pug_rows():
    """Shuffled rows. The first 5 bytes of an image are its values' positions in `PUG`."""
    table = pd.DataFrame(product(*PUG.values()), columns=list(PUG)).sample(frac=1, random_state=0)
    images = []
    for row in table.to_dict("records"):
        pixels = np.zeros((4, 4, 3), np.uint8)
        pixels.flat[:5] = [PUG[name].index(value) for name, value in row.items()]
        images.append(
            as_bytes(lambda file, pixels=pixels: Image.fromarray(pixels).save(file, "PNG"))
        )
    return table, images


def pug_parquet():
    table, images = pug_rows()
    table["image"] = [{"bytes": image, "path": "0.png"} for image in images]
    whole = pa.Table.from_pandas(table, preserve_index=False)
    return {
        f"train-{index:05d}-of-00165.parquet": as_bytes(
            lambda file, rows=rows: pq.write_table(whole.take(rows), file, row_group_size=1)
        )
        for index, rows in enumerate(np.array_split(np.arange(len(table)), 165))
    }


def pug_unpacked(folder):
    table, images = pug_rows()
    table["filename"] = table.groupby("character_name").cumcount().astype(str) + ".png"
    for animal, name, image in zip(table["character_name"], table["filename"], images, strict=True):
        (folder / animal).mkdir(parents=True, exist_ok=True)
        (folder / animal / name).write_bytes(image)
    table.to_csv(folder / "labels_pug_animal.csv", index=False)


@contextmanager
def serve(files, cut_at=None, failures=0, asking=None):
    """Serve on loopback, with ranges. Yields the address and the (name, offset) of each GET.

    The first `failures` GETs get a 503; or a 429, if there are headers for `asking` to wait.
    """
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            if (data := files.get(self.path[1:].partition("?")[0])) is None:
                self.send_error(404)
                return b""
            start = int(re.sub(r"\D", "", self.headers.get("Range", "0")))
            if self.command == "GET":
                requests.append((self.path[1:], start))
                if len(requests) <= failures:
                    self.send_response(429 if asking else 503)
                    for key, value in {"Content-Length": "0", **(asking or {})}.items():
                        self.send_header(key, value)
                    self.end_headers()
                    return b""
            self.send_response(206 if start else 200)
            self.send_header("Content-Length", str(len(data) - start))
            if start:
                self.send_header("Content-Range", f"bytes {start}-{len(data) - 1}/{len(data)}")
            self.end_headers()
            return data[start:] if start else data[:cut_at]

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", requests
        finally:
            server.shutdown()
