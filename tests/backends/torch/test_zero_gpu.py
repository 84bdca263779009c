"""With a stand-in for `spaces`, which forks as ZeroGPU does but lends no GPU."""

import asyncio
import gc
import multiprocessing
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from contextvars import ContextVar
from types import SimpleNamespace

import pytest

from benchmarks.inputs import run_searches
from engine import Decoder, EngineError, Refusal
from tests.checks import abandon, assert_same, backend_of, decode, wait_until
from tests.oracles import IMAGE, SPEECH, WHISPER

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Spaces run Linux")

VISITOR = ContextVar("visitor", default=None)


class Lender:
    """A daemonic fork runs the generator in a new thread, and is kept for the next call."""

    def __init__(self):
        self.loans, self.returned, self.idle, self.forks, self.objection = [], [], [], [], None

    def lend(self, task, duration):
        def borrow(*arguments):
            if self.objection:
                raise self.objection
            self.loans.append((VISITOR.get(), duration(*arguments)))
            pipe, stop = worker = self.idle.pop() if self.idle else self.fork(task)
            stop.clear()
            pipe.send(arguments)
            try:
                yield from iter(pipe.recv, "end")
            except GeneratorExit:
                stop.set()
                list(iter(pipe.recv, "end"))
            self.idle.append(worker)
            self.returned.append(worker)

        return borrow

    def fork(self, task):
        context = multiprocessing.get_context("fork")
        (ours, theirs), stop = context.Pipe(), context.Event()

        def iterate(arguments):
            with closing(task(*arguments)) as items:
                for item in items:
                    if stop.is_set():
                        break
                    theirs.send(item)

        def work():
            while arguments := theirs.recv():
                ThreadPoolExecutor().submit(iterate, arguments).result()
                theirs.send("end")

        self.forks.append(context.Process(target=work, daemon=True))
        self.forks[-1].start()
        theirs.close()
        return ours, stop


@pytest.fixture(scope="module")
def plain(tiny):
    with Decoder(tiny("qwen2_5_omni"), "torch", "float32") as decoder:
        decoder.load()
        yield decoder


@pytest.fixture
def lender(monkeypatch, plain):
    gc.collect()  # a fork that freed another test's encoder would wait for threads that it lacks
    lender = Lender()
    monkeypatch.setitem(sys.modules, "spaces", SimpleNamespace(GPU=lender.lend))
    monkeypatch.setenv("SPACES_ZERO_GPU", "true")
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    yield lender
    sys.modules.pop("engine.backends.torch.zero_gpu")
    for fork in lender.forks:
        fork.kill()


@pytest.fixture
def lent(lender, plain):
    with Decoder(plain.models, dtype="float32") as decoder:
        decoder.load()
        yield decoder


def test_a_fork_gives_the_same_result_and_is_reused(lent, plain, lender):
    for media, options in [(IMAGE, {}), (SPEECH, {"regex": "[a-z]{3,5}"})]:
        options |= {"widths": "3,5", "max_tokens": 8}
        assert_same(decode(lent, media, **options), decode(plain, media, **options))
        wait_until(lambda: len(lender.returned) == len(lender.loans))
    assert (len(lender.forks), len(lender.loans)) == (1, 2)


def test_a_fork_times_whispers_words(lender):
    options = {"widths": 2, "max_tokens": 6, "language": "en"}
    with Decoder(WHISPER, dtype="float32") as lent:
        words = decode(lent, SPEECH, **options).consensus.words
    assert len(lender.loans) == 2  # the search, and the pass that times it
    starts = [word.start_seconds for word in words]
    assert len(words) >= 4 and starts == sorted(set(starts)) and starts[0] < 0.3


def test_only_one_requests_searches_share_a_loan(lent, lender, monkeypatch):
    async def visit(name):
        VISITOR.set(name)
        await lent.decode(prompt=name, max_tokens=2)

    async def both():
        await asyncio.gather(visit("ann"), visit("bob"))

    backend, searches = backend_of(lent), []
    submit = backend.submit
    monkeypatch.setattr(backend, "submit", lambda *job: searches.append(job[:2]) or submit(*job))
    asyncio.run(both())
    assert sorted(lender.loans) == [("ann", 20), ("bob", 20)]
    assert all(tree.done for tree in run_searches(backend, searches * 3))
    assert len(lender.loans) == 3


def test_a_cancel_gives_the_gpu_back(lent, lender):
    abandon(lent, None, at_step=1, prompt="a", widths=64, min_tokens=3000)
    wait_until(lambda: lender.returned, seconds=5)


def test_refusals_and_failures_are_passed_on(lent, lender):
    backend_of(lent)._cache_budget = 10**6
    with pytest.raises(Refusal, match="GiB of cache"):
        decode(lent, prompt="a", widths=1024)
    lender.objection = RuntimeError("You have exceeded your quota.")
    with pytest.raises(EngineError, match=r"the search: You have exceeded your quota\.$"):
        decode(lent, prompt="a")
    lender.objection = None
    assert decode(lent, prompt="a", max_tokens=2).beams
