import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from composcope.files.images import decode


def saved(image, kind="PNG", **options):
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return io.BytesIO(buffer.getvalue())


def plain(mode, colour):
    return Image.new(mode, (8, 8), colour)


@pytest.mark.parametrize(
    ("file", "seen"),
    [
        (saved(plain("L", 90)), (90, 90, 90)),
        (saved(plain("1", 1)), (255, 255, 255)),
        (saved(plain("RGB", (9, 90, 200)).quantize()), (9, 90, 200)),
        (saved(plain("RGB", (9, 90, 200)).quantize(), transparency=0), (255, 255, 255)),
        (saved(plain("RGBA", (255, 0, 0, 0))), (255, 255, 255)),
        (saved(plain("RGBA", (0, 0, 255, 128))), (127, 127, 255)),
        (saved(plain("LA", (0, 51))), (204, 204, 204)),
        (saved(plain("CMYK", (255, 0, 0, 0)), "JPEG"), (0, 255, 255)),
        (saved(Image.fromarray(np.full((8, 8), 100 * 257, np.uint16))), (100, 100, 100)),
        (saved(plain("F", 0.2), "TIFF"), (51, 51, 51)),
    ],
)
def test_images_come_out_as_seen(file, seen):
    pixels = decode(file)
    assert (pixels.shape, pixels.dtype) == ((8, 8, 3), np.uint8)
    assert np.abs(pixels.astype(int) - seen).max() <= 1


def test_exif_rotation_is_applied():
    stored = np.random.default_rng(0).integers(256, size=(3, 5, 3), dtype=np.uint8)
    exif = Image.Exif()
    exif[0x0112] = 6
    assert np.array_equal(decode(saved(Image.fromarray(stored), exif=exif)), np.rot90(stored, -1))


@pytest.mark.parametrize("side", [10_000, 100_000])
def test_a_huge_image_is_refused_from_its_header(side):
    data = saved(plain("L", 0)).getvalue()
    header = b"IHDR" + struct.pack(">II", side, side) + data[24:29]
    with pytest.raises(ValueError, match="limit of 80 megapixels"):
        decode(io.BytesIO(data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]))
