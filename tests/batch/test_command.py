import json
import subprocess
import sys

from engine import Decoder, Refusal, Result
from mmbeam_ui.cli import main
from tests.checks import wait_until
from tests.oracles import SPEECH, WHISPER
from tests.results.made_up import result_of


def test_a_killed_batch_resumes(tmp_path, capfd):
    manifest, out = tmp_path / "m.jsonl", tmp_path / "out.jsonl"
    rows = [{"media": str(SPEECH), "id": n, "reference": "some words"} for n in range(6)]
    rows[3]["media"] = "missing.wav"
    manifest.write_text("".join(json.dumps(row) + "\n" for row in rows))
    flags = f"--model {WHISPER} --backend torch --language en --widths 2 --max-tokens 6 --json"
    arguments = ["batch", str(manifest), "--out", str(out), *flags.split()]

    script = "from mmbeam_ui.cli import main; main()"
    with subprocess.Popen([sys.executable, "-c", script, *arguments]) as first:
        try:
            wait_until(lambda: out.exists() and b"\n" in out.read_bytes(), seconds=300)
        finally:
            first.kill()
    saved = out.read_text().split("\n")[:-1]
    assert 0 < len(saved) < len(rows)

    capfd.readouterr()
    assert main(arguments) == 0
    (summary,) = json.loads(capfd.readouterr().out)
    assert (summary["rows"], summary["failed"], summary["words"]) == (5, 1, 10)
    assert summary["beam_rows"] == 5 * 2 * 5  # rows, beams, and all tokens but the last
    lines = out.read_text().splitlines()
    assert lines[0] == saved[0]
    entries = sorted(map(json.loads, lines), key=lambda entry: entry["id"])
    assert [{name: entry[name] for name in rows[0]} for entry in entries] == rows
    assert entries.pop(3)["error"] == "missing.wav does not exist."
    assert all(len(Result.model_validate(entry["result"]).beams) == 2 for entry in entries)


def test_one_setting_that_always_fails_is_not_blamed_on_all(tmp_path, capfd, monkeypatch):
    async def decode(self, files, **options):
        if options.get("distinct"):
            raise Refusal("Not like this.")
        return result_of({"text": 0.5})

    monkeypatch.setattr(Decoder, "decode", decode)
    (manifest := tmp_path / "m.jsonl").write_text('{"prompt": "a"}')
    out = str(tmp_path / "out.jsonl")
    assert main(["batch", str(manifest), "--out", out, "--compare", "2", "2 distinct"]) == 1
    assert "Every row failed under at least one setting;" in capfd.readouterr().err
