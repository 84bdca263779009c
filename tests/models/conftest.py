import av
import pytest

from tests.oracles import SPEECH, VIDEO


@pytest.fixture
def talkie(tmp_path):
    """The example video, with the example speech as its sound."""
    with (
        av.open(path := tmp_path / "talkie.mkv", "w") as out,
        av.open(VIDEO) as a,
        av.open(SPEECH) as b,
    ):
        streams = [out.add_stream_from_template(source.streams[0]) for source in (a, b)]
        for source, stream in zip((a, b), streams, strict=True):
            for packet in (packet for packet in source.demux() if packet.size):
                packet.stream = stream
                out.mux(packet)
    return path
