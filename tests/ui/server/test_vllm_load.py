"""Many users on one real server and vLLM engine. `-s` prints the figures of docs/deployment.md."""

import ipaddress
import itertools
import json
import os
import random
import re
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import httpx
import psutil
import pytest

from tests.checks import TOLERANCE, wait_until
from tests.engines import needs_vllm
from tests.oracles import IMAGE, SPEECH, VIDEO
from tests.ui.server import callers
from tests.ui.server.callers import ENDLESS, as_file

pytestmark = [pytest.mark.slow, needs_vllm]

CLIENTS, QUEUE, UPLOAD_SECONDS = 32, 16, 20
SCHEDULES = ["1", "4", "4,8,16", "16x3,4", "20,40,60", "8,1,8", "2,3", "12"]
MEDIA = [[], [IMAGE], [SPEECH], [VIDEO]]
REQUESTS = [
    (files, {"prompt": f"Question {n}", "widths": widths, "max_tokens": 16, "frames": 2, "end": 2})
    for n, (widths, files) in enumerate(itertools.product(SCHEDULES, MEDIA))
]
BAD = [
    ([], {"prompt": "a", "widths": "4,,8"}, "entry 2 is empty"),
    ([__file__], {}, "is not an audio"),
    ([IMAGE], {"max_tokens": 10**6}, "has room for"),
    ([], {"prompt": "a", "widths": 1024, **ENDLESS}, "cache blocks"),
    ([], {"prompt": "a", "model": "other"}, "not served here"),
]


class Server:
    def __init__(self, process, url, folder):
        self.process, self.url, self.folder = process, url, folder
        self.http = httpx.Client(limits=httpx.Limits(max_keepalive_connections=0), timeout=60)
        self.family = [parent := psutil.Process(process.pid), *parent.children(recursive=True)]
        page = self.http.get(url).text
        self.page_search = int(re.search(r'"search": ?(\d+)', page)[1])

    def usage(self):
        print(file=self.process.stdin, flush=True)
        line = next(line for line in self.process.stdout if line.startswith("usage"))
        return Counter(json.loads(line.removeprefix("usage")))

    def wait_until_idle(self):
        wait_until(lambda: (usage := self.usage())["rows"] + usage["blocks"] == 0)

    def megabytes(self):
        """Of the server, and of the engine, without the libraries' pages, which come and go."""
        memories = (process.memory_info() for process in self.family)
        own, *others = ((memory.rss - memory.shared) // 10**6 for memory in memories)
        return own, sum(others)

    def files(self):
        return {os.path.join(top, name) for top, _, names in os.walk(self.folder) for name in names}  # noqa: PTH118

    def join(self, files, options, from_page=False):
        media = [as_file(callers.upload(self.url, file, self.http)) for file in files]
        call = (
            ([media, options], self.page_search) if from_page else ([media, "", None, options], 0)
        )
        return callers.join(self.url, *call, self.http)

    def decode(self, files, options):
        return callers.answer(self.url, self.join(files, options), self.http)

    def cancel(self, call):
        self.http.post(f"{self.url}gradio_api/cancel", json=call).raise_for_status()

    def abandon(self, files, from_page, messages):
        """Cancels a call, or closes a tab, once so many messages have come."""
        call = self.join(files, {"prompt": "a", "frames": 2, "end": 2, **ENDLESS}, from_page)
        with closing(callers.messages(self.url, call, self.http)) as stream:
            assert all(m.get("success", True) for m in itertools.islice(stream, messages))
            if not from_page:
                self.cancel(call)
                assert any(message["msg"] == "process_completed" for message in stream)


@pytest.fixture(scope="module")
def server(tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("load")
    settings = {"MODEL": tiny("qwen2_5_omni"), "BACKEND": "vllm", "DTYPE": "float32"}
    settings |= {"PRELOAD": 1, "QUEUE": QUEUE + CLIENTS, "UPLOAD_HOURS": UPLOAD_SECONDS / 3600}
    env = os.environ | {f"MMBEAM_{k}": str(v) for k, v in settings.items()} | {"TMPDIR": folder}
    command = [sys.executable, "-m", "tests.ui.server.probed"]
    with callers.running(command, env=env, stdin=-1) as (process, url):
        yield Server(process, url, folder)


@pytest.fixture(scope="module")
def alone(server):
    """Each request's result on an idle engine, and the passes that they all took."""
    before = server.usage()
    results = [server.decode(*request) for request in REQUESTS]
    assert [result for result in results if "beams" not in result] == []
    return results, (server.usage() - before)["passes"]


def assert_same(result, expected):
    assert "beams" in result, result
    found, wanted = (
        {(i == 0, *beam["token_ids"]): beam["score"] for i, beam in enumerate(beams)}
        for beams in ([each["greedy"], *each["beams"]] for each in (result, expected))
    )
    assert found == pytest.approx(wanted, abs=TOLERANCE)


def test_every_socket_is_on_loopback(server):
    sockets = [each for process in server.family for each in process.net_connections()]
    hosts = {each.laddr.ip.removeprefix("::ffff:") for each in sockets if each.status == "LISTEN"}
    assert hosts and all(ipaddress.ip_address(host).is_loopback for host in hosts), sockets


def test_clients_share_batches_and_get_what_they_would_alone(server, alone):
    expected, passes_alone = alone
    before = server.usage()
    with ThreadPoolExecutor(CLIENTS) as clients:
        results = list(clients.map(lambda request: server.decode(*request), REQUESTS))
    passes = (server.usage() - before)["passes"]
    print(f"\n{len(REQUESTS)} clients: {passes} passes together, {passes_alone} one by one")
    for result, own in zip(results, expected, strict=True):
        assert_same(result, own)
    assert passes < passes_alone / 2


def test_a_full_queue_refuses_and_recovers(server, alone):
    calls = [server.join([], {"prompt": "a", "widths": 1, **ENDLESS}) for _ in range(CLIENTS)]
    wait_until(lambda: server.usage()["rows"] >= CLIENTS)
    calls += [server.join(*REQUESTS[0]) for _ in range(QUEUE + CLIENTS)]
    with pytest.raises(httpx.HTTPStatusError, match="503") as refused:
        server.join(*REQUESTS[0])
    assert "Queue is full" in refused.value.response.text
    assert server.http.get(f"{server.url}health").json()["status"] == "ok"
    for call in calls[:CLIENTS]:
        server.cancel(call)
    for call in calls[CLIENTS:]:
        assert_same(callers.answer(server.url, call, server.http), alone[0][0])
    server.wait_until_idle()


def test_a_very_wide_search_neither_starves_nor_is_starved(server, alone):
    wide = [], {"prompt": "Wide", "widths": 1024, "max_tokens": 48, "min_tokens": 48}
    by_itself, over, served = server.decode(*wide), threading.Event(), []

    def ask_without_pause(index):
        while not over.is_set():
            started = time.monotonic()
            assert_same(result := server.decode(*REQUESTS[index]), alone[0][index])
            served.append((started, time.monotonic(), result["timing"]["search"]))

    with ThreadPoolExecutor(CLIENTS) as clients:
        others = clients.map(ask_without_pause, [*range(0, len(REQUESTS), len(MEDIA))] * 3)
        try:
            wait_until(lambda: len(served) >= CLIENTS, seconds=60)
            started = time.monotonic()
            result = server.decode(*wide)
            ended = time.monotonic()
        finally:
            over.set()
        list(others)
    beside = [seconds for start, end, seconds in served if start > started and end < ended]
    print(
        f"\nwidth 1024: {by_itself['timing']['search']:.1f} s alone, "
        f"{result['timing']['search']:.1f} s among 24 clients; {len(beside)} later requests ended "
        f"before it; their slowest search took {max(s for *_, s in served):.1f} s"
    )
    assert beside
    assert_same(*(each | {"beams": each["beams"][:100]} for each in (result, by_itself)))


def test_a_soak_leaves_nothing_behind(server, alone):
    chance, memory = random.Random(7), []
    kinds = chance.choices(["good", "cancel", "closed tab", "bad"], [7, 1, 1, 1], k=1000)
    plan = [(kind, chance.randrange(len(REQUESTS)), chance.randint(1, 5)) for kind in kinds]
    files = {file for file in server.files() if "mmbeam-uploads-" not in file}

    def visit(kind, index, messages):
        if kind == "good":
            assert_same(server.decode(*REQUESTS[index]), alone[0][index])
        elif kind == "bad":
            *request, cause = BAD[index % len(BAD)]
            assert cause in server.decode(*request)
        else:
            server.abandon(REQUESTS[index][0], kind == "closed tab", messages)

    threads = server.family[0].num_threads()
    for at in range(0, len(plan), 250):
        with ThreadPoolExecutor(CLIENTS) as clients:
            list(clients.map(visit, *zip(*plan[at : at + 250], strict=True)))
        server.wait_until_idle()
        time.sleep(12)  # until the server and the engine have tidied up
        memory.append(server.megabytes())
    print(f"\nsoak: {dict(Counter(kinds))}; MB at rest after each 250: {memory}")
    wait_until(lambda: server.files() <= files, seconds=2 * UPLOAD_SECONDS)
    wait_until(lambda: server.family[0].num_threads() <= threads + 8)
    assert all(last < 1.05 * early for early, last in zip(memory[1], memory[3], strict=True))
    _, of_engine = zip(*memory, strict=True)
    assert of_engine[-1] < 1.01 * of_engine[0]


def test_sigterm_in_mid_search_leaves_no_process_and_no_upload(server):
    call = server.join([IMAGE], {"widths": 64, **ENDLESS, "max_tokens": 600, "min_tokens": 600})
    with closing(callers.messages(server.url, call, server.http)) as stream:
        next(stream)
        wait_until(lambda: server.usage()["rows"])
        started = time.monotonic()
        server.process.terminate()
        assert "Server stopped" in next(m for m in stream if m.get("success") is False)["message"]
    assert server.process.wait(60) == 0
    print(f"\nSIGTERM: exit after {time.monotonic() - started:.1f} s")
    _, alive = psutil.wait_procs(server.family[1:], timeout=5)
    assert len(server.family) > 1
    assert [process for process in alive if process.status() != psutil.STATUS_ZOMBIE] == []
    assert list(server.folder.glob("mmbeam-uploads-*")) == []
