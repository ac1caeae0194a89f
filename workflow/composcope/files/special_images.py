"""Image files that `decode` cannot read rightly unaided: several frames, or fewer than 16 bits."""

import io
import re
import sys
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from composcope.common.messages import listing

_MOST_BITS_THAT_LOOK_BLACK = 14
_DEEP_COLOUR = re.compile(r"RGB[AX]?;16[BLN]")


class ImageOptions:
    """Applies a data set's `frame` and `bits`, and notices where one of them is needed.

    `bits` is one scale for all images. Scaling each by its own range would erase real differences.
    """

    def __init__(self, frame: int | None = None, bits: int | None = None) -> None:
        self._frame, self._bits = frame, bits
        self._with_frames: list[str] = []
        self._brightest: int | None = None

    def apply(self, name: str, data: bytes) -> bytes:
        """The file as it is, or as a PNG with the options applied."""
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
        used = (self._brightest or 0).bit_length()
        if self._bits is None and 0 < used <= _MOST_BITS_THAT_LOOK_BLACK:
            raise ValueError(
                f"The 16-bit images reach only {self._brightest:,} of 65,535, so models would see "
                f"them as nearly black. Set `bits` to the camera's depth, such as "
                f"{max(8, used + used % 2)}; or to 16 if they are meant to be dark."
            )


def _sixteen_bit_values(image: Any, data: bytes, frame: int) -> Any:
    """The upright values of a 16-bit image, or None for any other."""
    if image.mode.startswith("I"):
        return np.asarray(ImageOps.exif_transpose(image))
    if not any(_DEEP_COLOUR.search(str(tile.args)) for tile in image.tile):
        return None
    # Pillow keeps only the high byte of 16-bit colour. Told the other byte order, it keeps the low.
    other: Any = Image.open(io.BytesIO(data))
    other.seek(frame)
    other.tile = [tile._replace(args=_other_byte_order(tile.args)) for tile in other.tile]
    high, low = (
        np.asarray(ImageOps.exif_transpose(picture))[..., :3] for picture in (image, other)
    )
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
