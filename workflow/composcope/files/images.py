"""Decode any common image file into the RGB pixels that a person would see."""

import io
import warnings
from contextlib import suppress
from typing import IO

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageCms, ImageOps, UnidentifiedImageError

Pixels = NDArray[np.uint8]

MAX_PIXELS = 80_000_000


def decode(source: IO[bytes]) -> Pixels:
    """(height, width, 3) sRGB, upright, with transparency laid over white."""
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
    plain = plain if plain.mode == "RGB" else plain.convert("RGB")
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
