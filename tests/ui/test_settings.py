import re
from pathlib import Path

import pytest

from engine import Refusal
from mmbeam_ui.cli import _parser, main
from mmbeam_ui.settings import ServerSettings, variable

TYPED = {
    "model": ("--model a/b --model c", "a/b, c", ["a/b", "c"]),
    "backend": ("--backend torch", "torch", "torch"),
    "dtype": ("--dtype float16", "float16", "float16"),
    "limit": ("--limit image=2 --limit video=1", "image=2, video=1", {"image": 2, "video": 1}),
    "trust_remote_code": ("--trust-remote-code", "true", True),
    "vllm": (
        '--vllm tensor-parallel-size=2,enforce_eager=False --vllm x=ray y={"a":[1,2]}',
        'tensor_parallel_size=2 enforce_eager=false, x=ray y={"a": [1, 2]}',
        {"tensor_parallel_size": 2, "enforce_eager": False, "x": "ray", "y": {"a": [1, 2]}},
    ),
    "host": ("--host 10.0.0.2", "10.0.0.2", "10.0.0.2"),
    "port": ("--port 80", " 80\n", 80),
    "root_path": ("--root-path /a/b", "/a/b", "/a/b"),
    "login": ("--login a:b,:c d:e", "a:b,:c\nd:e", {"a": "b,:c", "d": "e"}),
    "concurrency": ("--concurrency 2", "2", 2),
    "queue": ("--queue 3", "3", 3),
    "upload_hours": ("--upload-hours 0.5", "0.5", 0.5),
    "preload": ("--no-preload", "0", False),
}


def read(flags=""):
    return ServerSettings.read(_parser().parse_args(["serve", *flags.split()]))


@pytest.mark.parametrize("name", ServerSettings.model_fields)
def test_each_setting_is_a_flag_and_a_variable_and_documented(name, monkeypatch):
    flags, text, expected = TYPED[name]
    by_flag = read(flags)
    monkeypatch.setenv(variable(name), text)
    assert read() == by_flag
    assert by_flag.model_dump(exclude_defaults=True) == {name: expected}
    manual = (Path(__file__).parents[2] / "docs" / "deployment.md").read_text()
    assert re.search(rf"^\| `--{name.replace('_', '-')}\b.*`{variable(name)}`", manual, re.M)


def test_a_flag_wins_and_a_blank_variable_is_unset(monkeypatch):
    monkeypatch.setenv("MMBEAM_TRUST_REMOTE_CODE", "1")
    monkeypatch.setenv("MMBEAM_PORT", "")
    assert read("--no-trust-remote-code").model_dump() == ServerSettings().model_dump()


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        ("MMBEAM_PORT", "99999", "MMBEAM_PORT cannot be '99999': it should be less than"),
        ("MMBEAM_BACKEND", "onnx", "should be 'auto', 'vllm' or 'torch'"),
        ("MMBEAM_LOGIN", "hunter2", "^Each login must be NAME:PASSWORD, with no space in either.$"),
        ("MMBEAM_LOGINS", "a:b", "did you mean MMBEAM_LOGIN"),
        ("MMBEAM_VLLM", "enforce_eager", "NAME=VALUE"),
        ("MMBEAM_ROOT_PATH", "beams", "cannot be 'beams'"),
        ("MMBEAM_LIMIT", "images=2", "The limit images"),
    ],
)
def test_a_bad_variable_is_named(monkeypatch, key, value, cause):
    monkeypatch.setenv(key, value)
    with pytest.raises(Refusal, match=cause):
        read()


def test_vllms_options_are_not_dropped_on_the_torch_backend(tiny, capfd):
    flags = ["--model", tiny("mistral"), "--backend", "torch", "--vllm", "tensor_parallel_size=2"]
    assert main(["serve", *flags]) == 2
    assert "tensor_parallel_size needs the vllm backend" in capfd.readouterr().err
