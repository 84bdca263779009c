import pytest

from engine import Decoder
from mmbeam_ui.server import launch
from mmbeam_ui.settings import ServerSettings
from tests.oracles import SMOLVLM, WHISPER
from tests.ui.server.callers import free_port


@pytest.fixture(scope="package")
def decoder():
    with Decoder((WHISPER, SMOLVLM), "torch", "float32") as decoder:
        yield decoder


@pytest.fixture(scope="package")
def url(decoder):
    app = launch(decoder, ServerSettings(port=free_port()))
    yield app.local_url
    app.close()


@pytest.fixture
def searches_held(decoder):
    return lambda: sum(backend.searches_held for backend in decoder._pool._backends.values())
