"""Video through PyAV. Importing it loads FFmpeg, so `read_video` does that late."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer
from av.sidedata.sidedata import Type

from edgebio.arrays import Array, evenly
from edgebio.errors import InputError
from edgebio.limits import MAX_PIXELS, MAX_VIDEO_FRAMES
from edgebio.vision.frame import check_size

_TIMED = ("mov", "matroska", "avi", "asf", "flv")
"""Containers whose header states their length. The others' is guessed from what is there."""

_OPENING = {
    # No playlists, which name other files and addresses to read.
    "format_whitelist": ",".join([*_TIMED, "mpeg", "mpegts", "mpegvideo", "m4v", "h264", "hevc"]),
    "protocol_whitelist": "file",
}
_DECODING = {"max_pixels": str(MAX_PIXELS)}
"""Any frame may have another size than the header's, so the decoder itself holds the limit."""

_UNDECODABLE = f"it is damaged, or past the limit of {MAX_PIXELS:,} pixels"


def decode(path: Path, limit: int) -> Iterator[Array]:
    """See `read_video`."""
    with _opened(path) as (container, stream):
        wanted = set(evenly(_count_frames(path, container, stream), limit))
    with _opened(path) as (container, stream):
        stream.codec_context.options = dict(_DECODING)
        # With a thread for each frame, an error near the end is lost with the last frames.
        stream.thread_type = "SLICE"
        aspect, upright = float(stream.sample_aspect_ratio or 1), None
        for index, frame in enumerate(_frames(path, container, stream)):
            upright = upright or _orientation(frame)
            if index in wanted:
                width = max(1, round(frame.width * aspect))
                check_size(path, width, frame.height)
                pixels = frame.to_ndarray(width=width, format="bgr24", interpolation="BICUBIC")
                yield np.ascontiguousarray(upright(pixels))


def frame_rate(path: Path) -> float:
    """Frames a second, or 30 where the file states nothing believable."""
    with _opened(path) as (_, stream):
        rate = float(stream.guessed_rate or 0)
    return rate if 1 <= rate <= 240 else 30


@contextmanager
def _opened(path: Path) -> Iterator[tuple[InputContainer, av.VideoStream]]:
    try:
        # The absolute path keeps FFmpeg from reading a name such as `http:x.mp4` as an address.
        with av.open(
            str(path.absolute()), options=_OPENING | _DECODING, metadata_errors="ignore"
        ) as container:
            stream = container.streams.best("video")
            if not isinstance(stream, av.VideoStream) or stream.codec_context is None:
                raise InputError(f"{path}: holds no video that can be decoded")
            check_size(path, stream.codec_context.width, stream.codec_context.height)
            yield container, stream
    except av.FFmpegError as error:
        raise InputError(f"{path}: not a video that can be decoded ({error.strerror})") from None


def _count_frames(path: Path, container: InputContainer, stream: av.VideoStream) -> int:
    """A header's count is a guess or absent, so packets are counted, which decodes nothing."""
    count, start, end = 0, 0.0, 0.0
    for packet in container.demux():
        count += packet.stream is stream and packet.size > 0 and not packet.is_discard
        if count > MAX_VIDEO_FRAMES:
            raise InputError(f"{path}: past the limit of {MAX_VIDEO_FRAMES:,} frames")
        # The stated length is that of the longest track, which may be the sound.
        if (stamp := packet.dts if packet.pts is None else packet.pts) is not None:
            tick = float(packet.time_base or 0)
            start, end = min(start, stamp * tick), max(end, (stamp + (packet.duration or 0)) * tick)
    kind, stated = container.format.name.split(",")[0], (container.duration or 0) / av.time_base
    if kind == "avi":
        # FFmpeg shortens an AVI's length to fit the file, and leaves its count of frames.
        stated = stream.frames * float(stream.time_base or 0)
    if kind in _TIMED and end - start + 2 / (stream.guessed_rate or 25) < 0.9 * stated:
        raise InputError(f"{path}: the video is cut short, at {end:.1f} of {stated:.1f} seconds")
    return count


def _frames(
    path: Path, container: InputContainer, stream: av.VideoStream
) -> Iterator[av.VideoFrame]:
    count = 0
    for packet in container.demux(stream):
        try:
            frames = stream.decode(packet)
        except av.FFmpegError:
            # A recorder starts its file anywhere, and nothing decodes before a key frame.
            if not count:
                continue
            raise InputError(f"{path}: frame {count + 1} is not decoded: {_UNDECODABLE}") from None
        count += len(frames)
        yield from frames
    if not count:
        raise InputError(f"{path}: no frame is decoded: {_UNDECODABLE}")


def _orientation(frame: av.VideoFrame) -> Callable[[Array], Array]:
    """The quarter turns and mirrors of the display matrix: (x, y) goes to (ax + cy, bx + dy)."""
    matrix = frame.side_data.get(Type.DISPLAYMATRIX)
    a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5] if matrix else (1, 0, 0, 0, 1)
    sideways = abs(b) > abs(a)
    down, across = (-1 if value < 0 else 1 for value in ((b, c) if sideways else (d, a)))
    return lambda pixels: (pixels.swapaxes(0, 1) if sideways else pixels)[::down, ::across]
