"""The examples of docs/api.md, run from its text."""

import re
import shutil
import subprocess
import sys

import pytest

from tests.checks import decode
from tests.oracles import SPEECH, WHISPER
from tests.ui.server.callers import ROOT

EXAMPLES = dict(
    re.findall(
        r"^## (\w+)\n(?:(?!^## ).)*?^```\w+\n(.*?)^```",
        (ROOT / "docs/api.md").read_text(),
        re.M | re.S,
    )
)


@pytest.fixture
def check(url, decoder, tmp_path):
    def run(name, *command):
        (tmp_path / "assets").symlink_to(ROOT / "assets")
        code = (
            EXAMPLES[name]
            .replace("http://127.0.0.1:7860/", url)
            .replace("http://127.0.0.1:7860", url)
        )
        printed = subprocess.check_output([*command, code], cwd=tmp_path, text=True, timeout=120)
        assert decode(decoder, SPEECH, widths="4,8").beams[0].text in printed
        return printed

    return run


def test_no_example_is_left_out():
    assert list(EXAMPLES) == ["Python", "JavaScript", "curl", "MCP"]


def test_python(check):
    printed = check("Python", sys.executable, "-c")
    assert "searching ['" in printed and "done ['" in printed and WHISPER in printed


def test_mcp(check):
    check("MCP", sys.executable, "-c")


@pytest.mark.skipif(not shutil.which("curl"), reason="no curl")
def test_curl(check):
    assert check("curl", "sh", "-ec").startswith("event: complete")


@pytest.mark.slow
def test_javascript(check, tmp_path):
    subprocess.run(["npm", "install", "--prefix", tmp_path, "@gradio/client@2"], check=True)
    printed = check("JavaScript", "node", "--input-type=module", "-e")
    assert "searching " in printed and "done " in printed
