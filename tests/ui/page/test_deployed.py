"""The page behind a login, a proxy's prefix and another site's frame."""

import socket
import threading
from contextlib import closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler
from socketserver import BaseRequestHandler, ThreadingTCPServer

import pytest
from gradio_client import handle_file
from playwright.sync_api import expect

from mmbeam_ui.server import launch
from mmbeam_ui.settings import ServerSettings
from tests.oracles import SPEECH
from tests.ui.page import user
from tests.ui.server.callers import call_tool, connect, free_port

ANN = ("ann", "secret")


@contextmanager
def listening(handler):
    with ThreadingTCPServer(("127.0.0.1", 0), handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_address[1]}"
        server.shutdown()


def proxy(port, prefix):
    """Passes requests on, with `prefix` in the place of /beams/."""

    def pipe(source, sink):
        with suppress(OSError):
            while data := source.recv(2**16):
                sink.sendall(data.replace(b" /beams/", b" " + prefix))
            sink.shutdown(socket.SHUT_WR)

    class Proxy(BaseRequestHandler):
        def handle(self):
            with socket.create_connection(("127.0.0.1", port)) as server:
                threading.Thread(target=pipe, args=[server, self.request], daemon=True).start()
                pipe(self.request, server)

    return listening(Proxy)


@pytest.fixture(scope="module")
def guarded(decoder):
    settings = ServerSettings(port=free_port(), login=":".join(ANN), root_path="/beams")
    with closing(launch(decoder, settings)) as app:
        yield app


@pytest.mark.parametrize("prefix", [b"/", b"/beams/"])
def test_behind_a_login_and_a_proxy(guarded, browser, prefix):
    with proxy(guarded.server_port, prefix) as origin, closing(browser.new_page()) as page:
        url, addresses, short = f"{origin}/beams/", [], {"max_tokens": 2, "language": "en"}
        page.on("request", lambda request: addresses.append(request.url))
        page.goto(url)
        page.get_by_label("Name").fill("ann")
        for password in ("wrong", "secret"):
            page.get_by_label("Password").fill(password)
            page.get_by_role("button", name="Log in").click()
            if password == "wrong":
                expect(page.get_by_role("alert")).to_contain_text("is wrong")
        expect(page.locator("#examples button").first).to_be_visible()
        user.run(page, SPEECH, widths="2", max_tokens=2)
        assert len(user.texts(page)) == 2
        assert [each for each in addresses if not each.startswith((url, "blob:", "data:"))] == []
        with connect(url, auth=ANN) as client:
            assert client.predict([handle_file(SPEECH)], options=short, api_name="/decode")["beams"]
        assert call_tool(url, "models", ANN)["models"]


def test_in_the_hubs_frame_a_search_names_its_visitor(browser, url, monkeypatch):
    """The hub here is a stand-in, which answers as Gradio's own client expects."""

    class Hub(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(
                f"""<!doctype html><script>onmessage = ({{ data, source, ports }}) =>
                  data === "zerogpu-headers" ? ports[0].postMessage({{ "X-IP-Token": "ann" }})
                                             : source.postMessage(data, "*");
                </script><iframe src="{url}" width="1200" height="900"></iframe>""".encode()
            )

    with listening(Hub) as hub, closing(browser.new_page()) as page:
        monkeypatch.setattr("mmbeam_ui.page.routes._HUB", hub)
        joins = []
        page.on("request", lambda request: "queue/join" in request.url and joins.append(request))
        page.goto(hub)
        user.run(page.frames[1], SPEECH, widths="2", max_tokens=2)
        assert len(user.texts(page.frames[1])) == 2
        assert joins[-1].headers["x-ip-token"] == "ann"
