import pytest

from engine import Decoder
from mmbeam_ui.server import launch
from mmbeam_ui.settings import ServerSettings
from tests.ui.server.callers import free_port


@pytest.fixture(scope="package")
def omni(tiny):
    """Takes audio, images and video, in milliseconds."""
    with Decoder(tiny("qwen2_5_omni"), "torch", "float32") as decoder:
        yield decoder


@pytest.fixture(scope="package")
def app(omni):
    app = launch(omni, ServerSettings(port=free_port()))
    yield app
    app.close()


@pytest.fixture
def start(omni):
    """Starts a server with other settings."""
    apps = []

    def start(**settings):
        apps.append(launch(omni, ServerSettings(port=free_port(), **settings)))
        return apps[-1]

    yield start
    for app in apps:
        app.close()
