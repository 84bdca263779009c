import socket

import pytest

from engine import Decoder
from mmbeam_ui.server import launch


@pytest.fixture(scope="package")
def decoder():
    with Decoder(backend="torch", dtype="float32") as decoder:
        yield decoder


@pytest.fixture(scope="package")
def url(decoder):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    app = launch(decoder, "127.0.0.1", port)
    yield app.local_url
    app.close()


@pytest.fixture
def searches_held(decoder):
    return lambda: sum(backend.searches_held for backend in decoder._pool._backends.values())
