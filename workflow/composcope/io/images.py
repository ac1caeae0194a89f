"""Decode any common image file into the RGB pixels that a person would see."""

import io
import re
import sys
import warnings
from contextlib import suppress
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageCms, ImageOps, UnidentifiedImageError

from composcope.util.messages import listing

Pixels = NDArray[np.uint8]

# Just below where Pillow suspects a decompression bomb.
MAX_PIXELS = 80_000_000


def decode(source: IO[bytes]) -> Pixels:
    """Return (height, width, 3) sRGB pixels, upright, with transparency laid over white."""
    too_large = f"larger than the limit of {MAX_PIXELS // 10**6} megapixels"
    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            opened = Image.open(source)
        if opened.width * opened.height > MAX_PIXELS:
            raise ValueError(too_large)
        # In place, since a copy of a large image takes a fifth as long as decoding it.
        ImageOps.exif_transpose(opened, in_place=True)
        image: Image.Image = opened
    except Image.DecompressionBombError:
        raise ValueError(too_large) from None
    except UnidentifiedImageError:
        raise ValueError("not an image in a format that Pillow reads") from None
    except (SyntaxError, EOFError) as error:
        raise ValueError(f"damaged ({error})") from None
    if image.mode.startswith(("I", "F")):
        image = _to_eight_bits(image)
    alpha = image.convert("RGBA").getchannel("A") if image.has_transparency_data else None
    colour = _to_srgb(image)
    if alpha is not None:
        colour = Image.composite(colour, Image.new("RGB", image.size, "white"), alpha)
    return np.asarray(colour)


def _to_eight_bits(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips at 255, which turns 16-bit images white."""
    values = np.asarray(image).astype(np.float64)
    white = 1 if image.mode == "F" else 65535
    if not (values.min() >= 0 and values.max() <= white):
        raise ValueError(f"pixel values lie outside 0 to {white}; save it with 8 or 16 bits")
    return Image.fromarray(np.rint(values * 255 / white).astype(np.uint8))


def _to_srgb(image: Image.Image) -> Image.Image:
    profile = image.info.get("icc_profile")
    plain = image.convert("RGBA") if image.mode == "P" else image
    if plain.mode != "RGB":
        plain = plain.convert("RGB")
    if profile:
        # Viewers ignore a profile that is broken or made for another mode, too.
        with suppress(OSError, ImageCms.PyCMSError):
            source = image if image.mode in ("CMYK", "L") else plain
            srgb = ImageCms.createProfile("sRGB")
            converted = ImageCms.profileToProfile(
                source, io.BytesIO(profile), srgb, outputMode="RGB"
            )
            return converted or plain
    return plain


_MOST_BITS_THAT_LOOK_BLACK = 14
_DEEP_COLOUR = re.compile(r"RGB[AX]?;16[BLN]")


class ImageOptions:
    """Applies a data set's `frame` and `bits`, and notices where one of them is needed.

    `bits` is one scale for all images. Scaling each by its own range would erase real differences.
    """

    def __init__(self, frame: int | None = None, bits: int | None = None) -> None:
        self._frame = frame
        self._bits = bits
        self._with_frames: list[str] = []
        self._brightest: int | None = None

    def apply(self, name: str, data: bytes) -> bytes:
        """Return the file as it is, or as a PNG with the options applied."""
        image = Image.open(io.BytesIO(data))
        # A phone's JPEG (MPO) has a preview or a depth map as a second frame.
        frames = 1 if image.format == "MPO" else getattr(image, "n_frames", 1)
        frame = self._frame or 0
        if frame >= frames:
            raise ValueError(f"it has no frame {frame}, as it has {frames}, counted from 0")
        if frames > 1 and self._frame is None:
            self._with_frames.append(name)
        image.seek(frame)

        values = _sixteen_bit_values(image, data, frame)
        if values is not None:
            self._brightest = max(self._brightest or 0, int(values.max()))
        if values is not None and self._bits:
            white = 2**self._bits - 1
            if values.max() > white:
                raise ValueError(
                    f"it has the value {values.max()}, more than {self._bits} bits hold"
                )
            return _as_png(Image.fromarray(np.rint(values * (255 / white)).astype(np.uint8)))
        return _as_png(ImageOps.exif_transpose(image)) if frame else data

    def check(self) -> None:
        """Once all images are applied: refuse those that a model would see wrongly."""
        if self._with_frames:
            raise ValueError(
                f"{len(self._with_frames):,} images have several frames: "
                f"{listing(self._with_frames, 3)}. Set `frame` to choose one; the first is 0."
            )
        bits_used = (self._brightest or 0).bit_length()
        if self._bits is None and 0 < bits_used <= _MOST_BITS_THAT_LOOK_BLACK:
            likely_depth = max(8, bits_used + bits_used % 2)
            raise ValueError(
                f"The 16-bit images reach only {self._brightest:,} of 65,535, so models would see "
                f"them as nearly black. Set `bits` to the camera's depth, such as "
                f"{likely_depth}; or to 16 if they are meant to be dark."
            )


def _sixteen_bit_values(image: Any, data: bytes, frame: int) -> Any:
    """Return the upright values of a 16-bit image, or None for any other."""
    if image.mode.startswith("I"):
        return np.asarray(ImageOps.exif_transpose(image))
    if not any(_DEEP_COLOUR.search(str(tile.args)) for tile in image.tile):
        return None
    # Pillow keeps only the high byte of 16-bit colour. Told the other byte order, it keeps the low.
    other: Any = Image.open(io.BytesIO(data))
    other.seek(frame)
    other.tile = [tile._replace(args=_other_byte_order(tile.args)) for tile in other.tile]
    high = np.asarray(ImageOps.exif_transpose(image))[..., :3]
    low = np.asarray(ImageOps.exif_transpose(other))[..., :3]
    return high.astype(np.uint16) << 8 | low


def _other_byte_order(arguments: Any) -> Any:
    if not isinstance(arguments, str):
        return (_other_byte_order(arguments[0]), *arguments[1:])
    order = sys.byteorder[0].upper() if arguments.endswith("N") else arguments[-1]
    return arguments[:-1] + ("B" if order == "L" else "L")


def _as_png(image: Image.Image) -> bytes:
    buffer = io.BytesIO()
    # PNG has neither floats nor CMYK.
    image.save(buffer, "TIFF" if image.mode in ("F", "I", "CMYK") else "PNG")
    return buffer.getvalue()
