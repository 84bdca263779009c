import os
from functools import partial
from pathlib import Path

import pytest
from hypothesis import settings

import engine.backends.vllm  # noqa: F401  (vLLM reads its defaults when a test module imports it)

os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
if lanes := int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 0)):
    os.environ.setdefault("OMP_NUM_THREADS", str(max(os.cpu_count() // lanes, 1)))

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
pytest.register_assert_rewrite("tests.checks")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A file's tests share their engines, and only one lane ever runs vLLM."""
    for item in items:
        uses_vllm = "vllm" in item.nodeid or "V2" in item.name
        item.add_marker(pytest.mark.xdist_group("vllm" if uses_vllm else item.path.stem))
        if item.get_closest_marker("slow"):
            item.add_marker(pytest.mark.timeout(3600))


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """Gives the folder of a family's tiny checkpoint."""
    from tests.tiny import checkpoint

    return partial(checkpoint, root=tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="session")
def outside_media():
    """Real recordings and pictures that are not part of the project."""
    folder = Path(__file__).parents[2] / "shared" / "media"
    if not folder.is_dir():
        pytest.skip("no outside media beside the checkout")
    return folder
