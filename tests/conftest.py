import os
from functools import partial
from pathlib import Path

import pytest
from hypothesis import settings

import engine.backends.vllm  # noqa: F401  (vLLM reads its defaults when a test module imports it)

os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
pytest.register_assert_rewrite("tests.checks")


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
