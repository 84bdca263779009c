"""Writes media as phones and browsers do."""

import io
import struct
from fractions import Fraction

import av
import numpy as np
from av.video.reformatter import ColorRange, VideoReformatter
from PIL import Image

_QUIET_X265 = {"x265-params": "log-level=none:keyint=60", "preset": "ultrafast"}


def sound_frame(samples, rate, second=0):
    frame = av.AudioFrame.from_ndarray(samples[None].astype("f"), "flt", "mono")
    frame.sample_rate, frame.time_base, frame.pts = rate, Fraction(1, rate), second * rate
    return frame


def write_audio(path, codec, samples, cover=False, **options):
    with av.open(path, "w", options=options) as container:
        stream = container.add_stream(codec, 48000, layout="mono", bit_rate=96000)
        if cover:
            art = container.add_stream("png", width=32, height=32, pix_fmt="rgb24")
            container.mux([*art.encode(av.VideoFrame(32, 32, "rgb24")), *art.encode()])
        container.mux([*stream.encode(sound_frame(samples, 48000)), *stream.encode()])
    return path


def write_video(path, ticks, codec="libx264", size=(192, 32), pixels="yuv420p", turn=0, **options):
    """Frames at the given thirtieths of a second. Each shows its own index, in twelve bars."""
    with av.open(path, "w", options=options) as container:
        settings = _QUIET_X265 if codec == "libx265" else {"g": "60"}
        stream = container.add_stream(codec, 30, options=settings, pix_fmt=pixels, bit_rate=400_000)
        stream.cctx.width, stream.cctx.height = size[::-1] if turn % 180 else size
        if turn:
            stream.set_display_rotation(turn)
        for index, tick in enumerate(ticks):
            bars = np.repeat([255 * (index >> bit & 1) for bit in range(12)], 16).astype(np.uint8)
            stored = np.rot90(np.tile(bars, (32, 1)), -turn // 90).copy()
            frame = av.VideoFrame.from_ndarray(stored, "gray")
            frame.pts, frame.time_base = tick, Fraction(1, 30)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def write_talkie(path, sounds, rate):
    """A still picture, with each of `sounds` at its second."""
    with av.open(path, "w") as container:
        picture = container.add_stream("mpeg4", 1, width=32, height=32)
        sound = container.add_stream("pcm_f32le", rate, layout="mono")
        container.mux([*picture.encode(av.VideoFrame(32, 32)), *picture.encode()])
        for second, samples in sounds.items():
            container.mux(sound.encode(sound_frame(samples, rate, second)))
    return path


def box(kind, *content):
    body = b"".join(content)
    return struct.pack(">I4s", 8 + len(body), kind) + body


def write_heic(path, upright):
    """Two square HEVC tiles, stored sideways with a rotation. No HEIF encoder is installed."""
    side, zero, pack = upright.height, bytes(4), struct.pack
    stored = upright.transpose(Image.Transpose.ROTATE_270)
    with av.open(movie := io.BytesIO(), "w", "mp4") as container:
        options = {"x265-params": "log-level=none:keyint=1"}
        stream = container.add_stream("libx265", 1, options=options, width=side, height=side)
        stream.cctx.color_range = ColorRange.JPEG
        for top in (0, side):
            tile = av.VideoFrame.from_image(stored.crop((0, top, side, top + side)))
            # `tile.reformat` would leave this thread a threaded scaler, which deadlocks any fork.
            tile = VideoReformatter().reformat(tile, format="yuv420p", dst_color_range="JPEG")
            container.mux(stream.encode(tile))
        container.mux(stream.encode())
    with av.open(io.BytesIO(movie.getvalue())) as container:
        config = container.streams.video[0].codec_context.extradata
        items = [bytes(packet) for packet in container.demux() if packet.size]
    items.append(pack(">4B2H", 0, 0, 1, 0, side, 2 * side))  # the grid: two rows, one column

    starts = np.cumsum([0, *map(len, items)])
    places = (pack(">4H2I", i + 1, 1, 0, 1, starts[i], len(item)) for i, item in enumerate(items))
    kinds = (
        box(b"infe", pack(">I2H4sx", 2 << 24 | (kind != b"grid"), i + 1, 0, kind))
        for i, kind in enumerate([b"hvc1", b"hvc1", b"grid"])
    )
    properties = [
        box(b"hvcC", config),
        *(box(b"ispe", zero, pack(">2I", side, height)) for height in (side, 2 * side)),
        box(b"irot", b"\1"),
    ]
    uses = pack(">I" + "H3B" * 3, 3, 1, 2, 0x81, 2, 2, 2, 0x81, 2, 3, 2, 3, 0x84)
    meta = [
        box(b"hdlr", zero, zero, b"pict", bytes(13)),
        box(b"pitm", zero, pack(">H", 3)),
        box(b"iloc", pack(">I2BH", 1 << 24, 0x44, 0, 3), *places),
        box(b"iinf", zero, pack(">H", 3), *kinds),
        box(b"iref", zero, box(b"dimg", pack(">4H", 3, 2, 1, 2))),
        box(b"iprp", box(b"ipco", *properties), box(b"ipma", zero, uses)),
        box(b"idat", *items),
    ]
    path.write_bytes(box(b"ftyp", b"heic", zero, b"mif1heic") + box(b"meta", zero, *meta))
    return path
