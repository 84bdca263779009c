"""Triton decides at import whether it interprets, so each check has a process of its own."""

import os
import subprocess
import sys

import pytest
import torch

from tests.engines import needs_vllm

pytestmark = needs_vllm

PROPERTIES = ["pytest", "-q", "-p", "no:cacheprovider", "tests/backends/vllm/kernels/properties.py"]
KERNELS = {"copy_kernel", "scan_kernel", "read_kernel", "prompt_kernel", "own_kernel"}


def run(root, *module, interpret=False):
    variables = {name: value for name, value in os.environ.items() if "XDIST" not in name}
    done = subprocess.run(
        [sys.executable, "-m", *module],
        cwd=root,
        env=variables | {"TRITON_INTERPRET": str(int(interpret))},
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stdout[-6000:] + done.stderr[-3000:]
    return done.stdout


def test_interpreted_kernels_equal_torch(pytestconfig):
    assert " passed" in run(pytestconfig.rootpath, *PROPERTIES, interpret=True)


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
def test_compiled_kernels_equal_torch(pytestconfig):
    assert " passed" in run(pytestconfig.rootpath, *PROPERTIES)


@pytest.mark.parametrize("shapes", [[], pytest.param(["all"], marks=pytest.mark.slow)], ids=len)
@pytest.mark.parametrize("capability", ["75", "86", "89", "90"])
def test_each_kernel_builds_within_the_cards_shared_memory(capability, shapes, pytestconfig):
    built = run(pytestconfig.rootpath, "tests.backends.vllm.kernels.compile", capability, *shapes)
    assert set(built.split()) >= KERNELS
