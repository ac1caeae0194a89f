"""Decode any common sound file into the samples that speech models take."""

import io
from collections.abc import Iterator
from itertools import islice

import av
import numpy as np
import soxr

from composcope.core.arrays import Floats

LIBRARIES = ("av", "soxr")
_FORMATS = "wav,w64,flac,ogg,mp3,aiff,au,caf,nistsphere,mov"
# What speech models are trained on.
RATE = 16_000
WINDOW = 400
"""The samples in one frame of a speech model: 25 ms."""


def decode_sound(data: bytes) -> Floats:
    """Return one channel of float32 at `RATE` samples a second, read to the end of the stream."""
    # FFmpeg also reads playlists, which would have it open other files.
    options = {"format_whitelist": _FORMATS}
    as_floats = av.AudioResampler("flt")
    try:
        with av.open(io.BytesIO(data), "r", options=options, metadata_errors="ignore") as file:
            stream = file.streams.audio[0]
            # FFmpeg trims too much from a short Vorbis file, so that is done here: its first frame
            # only primes the decoder, and its last page states the length.
            is_vorbis = stream.codec.name == "vorbis"
            first_frame = 1 if is_vorbis else 0
            length = stream.duration if is_vorbis else None
            stream.codec_context.options = {"flags2": "+skip_manual"} if is_vorbis else {}
            decoded = islice(_frames(file, stream), first_frame, None)
            frames = [part for frame in decoded for part in as_floats.resample(frame)]
        channels = np.hstack([frame.to_ndarray() for frame in frames])
    except (av.FFmpegError, IndexError, ValueError):
        raise ValueError("damaged, or not WAV, FLAC, OGG, MP3 or AIFF") from None
    mono = channels.reshape(-1, frames[0].layout.nb_channels)[:length].mean(axis=1)
    samples = np.asarray(soxr.resample(mono, frames[0].sample_rate, RATE))
    if len(samples) < WINDOW or not np.isfinite(samples).all():
        raise ValueError("shorter than 25 ms, or with samples that are no numbers")
    return samples


def _frames(file: av.container.InputContainer, stream: av.AudioStream) -> Iterator[av.AudioFrame]:
    """Yield the frames. After an MP3's last one, bytes that are no sound are padding or a tag."""
    failure = None
    for packet in file.demux(stream):
        try:
            frames = packet.decode()
        except av.InvalidDataError as error:
            if file.format.name != "mp3":
                raise
            failure = error
            continue
        if frames and failure:
            raise failure
        yield from frames
