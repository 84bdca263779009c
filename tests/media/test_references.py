"""An upload is only data: nothing in it, nor its name, makes a reader open anything else."""

import contextlib
import ctypes
import os
import shutil
import struct
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import av
import pytest

from engine import Refusal
from engine.media.audio import read_audio
from engine.media.upload import identify
from engine.media.video import read_video
from tests.media.files import box, write_video
from tests.oracles import IMAGE, VIDEO

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="watches files with inotify")

PLAYLISTS = {
    "a.ffconcat": "ffconcat version 1.0\nfile {}\n",
    "a.m3u8": "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{}\n#EXT-X-ENDLIST\n",
    "a.mpd": '<?xml version="1.0"?><MPD profiles="urn:mpeg:dash:profile:isoff-on-demand:2011">'
    '<Period><AdaptationSet mimeType="video/mp4"><Representation><BaseURL>{}</BaseURL>'
    "</Representation></AdaptationSet></Period></MPD>",
}


@pytest.fixture
def other(tmp_path, monkeypatch):
    """A video beside the upload and on a local server: its URL, and whether either was opened."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    path, requests = write_video(tmp_path / "other.ts", range(30)), []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            self.send_error(404)

    libc, in_open = ctypes.CDLL(None), 0x20
    watch = libc.inotify_init1(os.O_NONBLOCK)
    assert libc.inotify_add_watch(watch, bytes(path), in_open) > 0

    def touched():
        try:
            return bool(requests or os.read(watch, 4096))
        except BlockingIOError:
            return False

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{server.server_port}/other.ts", touched
        server.shutdown()
    os.close(watch)


@pytest.mark.parametrize("name", PLAYLISTS)
@pytest.mark.parametrize("disguise", ["", ".mp4"])
def test_a_playlist_is_refused(tmp_path, other, name, disguise):
    url, touched = other
    for target in ("other.ts", tmp_path / "other.ts", url):
        (path := tmp_path / (name + disguise)).write_text(PLAYLISTS[name].format(target))
        with pytest.raises(Refusal, match="is not an audio, image or video"):
            identify(path)
    assert not touched()


@pytest.mark.parametrize("remote", [False, True])
def test_ffmpeg_unguarded_would_follow_one(tmp_path, other, remote):
    url, touched = other
    (path := tmp_path / "a.m3u8").write_text(
        PLAYLISTS["a.m3u8"].format(url if remote else "other.ts")
    )
    with contextlib.suppress(av.FFmpegError):
        av.open(path, options={"protocol_whitelist": "file,http,tcp"}).close()
    assert touched()


def test_a_movie_whose_frames_are_in_another_file(tmp_path, other):
    """QuickTime's alias record, put in the place of the entry that says `in this file`."""
    _, touched = other
    data = write_video(path := tmp_path / "a.mov", range(30)).read_bytes()
    alias = bytes(130) + struct.pack(">2H", 1, 1) + bytes(16)
    alias += struct.pack(">2H", 2, 10) + b"x:other.ts" + struct.pack(">hH", -1, 0)
    entry, at = box(b"alis", bytes(4), alias), data.index(b"dref") + 12
    data = bytearray(data[:at] + entry + data[at + 12 :])
    for parent in (b"moov", b"trak", b"mdia", b"minf", b"dinf", b"dref"):
        size_at = data.rindex(parent, 0, at) - 4
        (size,) = struct.unpack_from(">I", data, size_at)
        struct.pack_into(">I", data, size_at, size + len(entry) - 12)
    path.write_bytes(data)

    with pytest.raises(Refusal, match=r"a\.mov holds no video frames"):
        read_video(identify(path), 2)
    assert not touched()
    av.open(path, options={"enable_drefs": "1"}).close()
    assert touched()


@pytest.mark.parametrize("name", ["frame%d.png", "concat:other.ts|other.ts", "a.m3u8"])
def test_a_name_is_not_a_pattern_or_a_protocol(tmp_path, other, name):
    shutil.copy(IMAGE, tmp_path / "frame1.png")
    shutil.copy(VIDEO, tmp_path / name)
    clip, expected = (read_video(identify(path), 2) for path in (name, VIDEO))
    assert (clip.frames, other[1]()) == (expected.frames, False)
    with pytest.raises(Refusal, match="has no audio track"):
        read_audio(identify(name), 16000)
