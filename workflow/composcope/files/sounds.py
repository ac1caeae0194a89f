"""Decode any common sound file into the samples that speech models take."""

import io

import numpy as np
import soundfile
import soxr

from composcope.common.arrays import Floats

LIBRARIES = ("soundfile", "soxr")
RATE = 16_000
WINDOW = 400
"""The samples in one frame of a speech model: 25 ms."""


def decode_sound(data: bytes) -> Floats:
    """One channel of float32 at `RATE` samples a second."""
    try:
        channels, rate = soundfile.read(io.BytesIO(data), dtype="float32", always_2d=True)
    except soundfile.LibsndfileError as error:
        raise ValueError(f"damaged, or not WAV, FLAC, OGG or MP3 ({error.error_string})") from None
    samples = np.asarray(soxr.resample(channels.mean(axis=1), rate, RATE))
    if len(samples) < WINDOW or not np.isfinite(samples).all():
        raise ValueError("shorter than 25 ms, or with samples that are no numbers")
    return samples
