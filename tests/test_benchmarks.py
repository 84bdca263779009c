import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.harness import Timed, require_same_tokens
from tests.engines import needs_vllm


def test_runs_of_different_lengths_are_not_compared():
    require_same_tokens("close enough", [Timed(1, 100), Timed(2, 104)], tolerance=0.05)
    with pytest.raises(SystemExit, match=r"different numbers of tokens: \[64, 63\]"):
        require_same_tokens("some work", [Timed(1, 64), Timed(2, 63)])


@needs_vllm
@pytest.mark.slow
def test_the_serving_suite_runs_every_contender():
    command = "-m benchmarks --suites serving --shapes vlm-toy whisper-toy --repeats 1"
    root = Path(__file__).parents[1]
    printed = subprocess.check_output([sys.executable, *command.split()], cwd=root, text=True)
    print(printed)
    assert "| vLLM | transformers | faster-whisper |" in printed
    assert sum(" s | " in line for line in printed.splitlines()) == 11
