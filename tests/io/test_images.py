import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from composcope.data.source import Finder
from composcope.io.images import ImageOptions, decode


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


def deep_png(values):
    """Pillow cannot write 16-bit colour."""
    if values.ndim == 2:
        return saved(Image.fromarray(values.astype(np.uint16))).getvalue()
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in values)
    header = struct.pack(">IIBBBBB", values.shape[1], len(values), 16, 2, 0, 0, 0)
    chunks = (b"IHDR" + header, b"IDAT" + zlib.compress(rows), b"IEND")
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(each) - 4) + each + struct.pack(">I", zlib.crc32(each))
        for each in chunks
    )


@pytest.mark.parametrize("shape", [(5, 7), (5, 7, 3)])
def test_twelve_bits_are_refused_and_then_share_one_scale(shape):
    bright = np.random.default_rng(0).integers(4096, size=shape)
    unaided = ImageOptions()
    unaided.apply("a", deep_png(bright))
    with pytest.raises(ValueError, match="Set `bits` to the camera's depth, such as 12"):
        unaided.check()
    unaided.apply("b", deep_png(bright * 16))
    unaided.check()

    options = ImageOptions(bits=12)
    for values in (bright, bright // 4):
        pixels = decode(io.BytesIO(options.apply("a", deep_png(values))))
        assert np.abs(pixels - np.atleast_3d(values) * 255 / 4095).max() <= 0.5
    options.check()
    with pytest.raises(ValueError, match="more than 12 bits hold"):
        options.apply("a", deep_png(bright * 2))


@pytest.mark.parametrize("kind", ["TIFF", "GIF", "PNG"])
def test_frames_are_refused_until_one_is_chosen(kind):
    data = saved(plain("RGB", "red"), kind, save_all=True, append_images=[plain("RGB", "blue")])
    unaided, chosen = ImageOptions(), ImageOptions(frame=1)
    assert unaided.apply("stack", data.getvalue()) == data.getvalue()
    with pytest.raises(ValueError, match=r"'stack'. Set `frame`"):
        unaided.check()
    assert decode(io.BytesIO(chosen.apply("a", data.getvalue())))[0, 0].tolist() == [0, 0, 255]
    with pytest.raises(ValueError, match="no frame 2"):
        ImageOptions(frame=2).apply("a", data.getvalue())


def test_names_are_found_in_another_form_or_case_if_that_is_unique(tmp_path):
    stored = tmp_path / "Gru\u0308n" / "A.PNG"
    stored.parent.mkdir()
    stored.touch()
    assert Finder().find(tmp_path / "gr\u00fcn" / "a.png") == stored
    assert Finder().find(tmp_path / "no" / "a.png") == tmp_path / "no" / "a.png"
    stored.with_name("A.png").touch()
    with pytest.raises(ValueError, match=r"any of 'A\.PNG', 'A\.png'"):
        Finder().find(stored.with_name("a.png"))
