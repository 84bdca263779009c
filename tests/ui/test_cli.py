import json
import re
import socket
import subprocess
import sys

import pytest

from mmbeam_ui.cli import main
from tests.checks import answer
from tests.oracles import SPEECH, WHISPER


def test_json_is_what_python_gives(decoder, capfd):
    flags = "--widths 2,5 --max-tokens 9 --length-penalty -0.5 --language en --early-stopping never"
    setup = f"--model {WHISPER} --backend torch --dtype float32 --detail high --json"
    assert main(["decode", str(SPEECH), *flags.split(), *setup.split()]) == 0
    printed = json.loads(capfd.readouterr().out)
    options = {"max_tokens": 9, "length_penalty": -0.5, "early_stopping": "never"}
    options |= {"language": "en", "detail": "high"}
    expected = answer(decoder, SPEECH, widths=[2, 5], **options).to_dict()
    assert printed | {"timing": None} == expected | {"timing": None}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("decode a.wav --widths 2.5", "'2.5'"),
        ("decode missing.wav", "missing.wav does not exist"),
        ("decode a.wav --beams 4", "unrecognized arguments: --beams"),
        ("decode a.wav --backend onnx", "--backend cannot be 'onnx'"),
        ("decode", "nothing to decode"),
        ("", "required"),
    ],
)
def test_a_refusal_is_one_line_and_exit_code_2(capfd, arguments, cause):
    assert main(arguments.split()) == 2
    out, error = capfd.readouterr()
    assert (out, error.count("\n")) == ("", 1)
    assert cause in error


def test_a_port_in_use_is_named(capfd):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert main(["serve", "--port", str(port), "--model", WHISPER]) == 2
    assert f"port {port} is in use" in capfd.readouterr().err


@pytest.mark.parametrize("arguments", [["--help"], ["decode", "missing.wav"]])
def test_help_and_early_refusals_import_nothing_heavy(arguments):
    script = (
        "import atexit, sys; from mmbeam_ui.cli import main;"
        "atexit.register(lambda: print({'torch', 'gradio', 'transformers'} & set(sys.modules)));"
        "main()"
    )
    run = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True)
    assert run.stdout.endswith("set()\n")


def test_choices_are_ranked_with_their_shares(capfd):
    choices = ["--choice", "Hello there.", "Good night.", "--choice", "Hello"]
    assert main(["decode", str(SPEECH), "--model", WHISPER, "--language", "en", *choices]) == 0
    printed = capfd.readouterr().out
    shares = re.findall(r"^ +\d .* <?([\d.]+)%  (.+)$", printed, re.MULTILINE)
    assert sorted(text for _, text in shares) == ["Good night.", "Hello", "Hello there."]
    assert sum(float(share) for share, _ in shares) == pytest.approx(100, abs=0.3)
    assert "The ranking is exact." in printed
