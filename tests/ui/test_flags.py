import pytest

from engine import Options
from mmbeam_ui.cli import _parser, main
from mmbeam_ui.flags import given_options


def test_every_kind_of_option_has_a_flag(tmp_path):
    (tmp_path / "choices").write_bytes("\ufeffcafé\r\n\r\n big dog \r\n".encode())
    (tmp_path / "schema").write_text('{"type": "integer"}\n')
    line = (
        f"decode --model m a.wav --model n --distinct --choice a b --choice c --hotword x "
        f"--choices-file {tmp_path}/choices --banned-word y --stop . --margin 3 "
        f"--json-schema-file {tmp_path}/schema"
    )
    arguments = _parser().parse_args(line.split())
    assert (arguments.model, arguments.files) == (["m", "n"], ["a.wav"])
    assert given_options(arguments) == {
        "distinct": True,
        "choices": ["a", "b", "c", "café", "big dog"],
        "hotwords": ["x"],
        "banned_words": ["y"],
        "stop": ["."],
        "margin": "3",
        "json_schema": '{"type": "integer"}',
    }


@pytest.mark.parametrize("command", ["decode", "batch"])
def test_help_lists_every_option(command, capsys):
    with pytest.raises(SystemExit):
        main([command, "--help"])
    printed = capsys.readouterr().out
    assert [n for n in Options.model_fields if f"--{n.replace('_', '-')}" not in printed] == []


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("decode --prompt Which? --choice a b m.csv", "--choice took the file m.csv"),
        ("decode a.wav --choices-file absent", "absent cannot be read"),
        ("decode a.wav --choices-file empty", "empty is empty"),
        ("batch m.csv", "--out"),
        ("batch absent --out o", "absent cannot be read"),
        ("batch m.csv --out o --widths 0", "Width entry 1"),
        ("batch m.csv --out o --compare 4 distnct", "did you mean distinct"),
        ("batch m.csv --out o --model ./empty", "./empty"),
        ("batch m.csv --out o.csv", "add --csv"),
        ("batch m.csv --out .", "not a plain file"),
        ("batch m.csv --out m.csv/o", "cannot use m.csv"),
        ("batch m.csv --out o --csv m.csv", "m.csv exists"),
    ],
)
def test_a_mistake_is_one_line_and_leaves_no_file(line, cause, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.csv").write_text("media\na.wav\n")
    (tmp_path / "empty").touch()
    assert main(line.split()) == 2
    out, error = capfd.readouterr()
    assert (out, error.count("\n"), len(list(tmp_path.iterdir()))) == ("", 1, 2)
    assert cause in error
